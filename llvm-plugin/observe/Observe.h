// ldmark::observe: marks that leave the code alone.
//
// Anything that the code generator can see may change what it generates. So a mark must ride on something that it
// carries along faithfully and never bases a decision on. There are two such things:
//
//   * A load or a store keeps a memory operand from instruction selection to the end. When two loads become one `ldp`,
//     that has both their operands. The operand has room for `!tbaa.struct`, which alias analysis ignores.
//   * A call or an atomic keeps its debug location, which must not affect the code. A copy of the location, equal to it
//     but a separate node, tells that one instruction from all others.
//
// A mark then travels like this:
//
//   observe()          puts it in metadata of our own, which means nothing to the optimiser    Tag.h
//   IR passes          move it onto one of the two carriers, just before selection             IrPasses.h
//   machine passes     repair what the code generator's passes do to the carriers              MachinePasses.h
//   the asm printer    labels each instruction that carries it, and writes its records         Printer.h
//
// A ledger (Ledger.h) lists the marks of each function, so one that falls off is reported with the stage that lost it.
// Including this header is enough to add those steps to every code generator in the process (Hooks.h).

#ifndef LDMARK_LLVM_OBSERVE_OBSERVE_H
#define LDMARK_LLVM_OBSERVE_OBSERVE_H

#include "Tag.h"

#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/IR/Instructions.h"

#if __has_include("llvm/Target/RegisterTargetPassConfigCallback.h")
#define LDMARK_CAN_OBSERVE 1
#include "Hooks.h"
#else
#define LDMARK_CAN_OBSERVE 0
#endif

namespace ldmark {
namespace detail {

constexpr llvm::StringLiteral NoHookMessage =
    "ldmark: this LLVM lets no plugin into its code generator, so nothing can be observed; use LLVM 22, or marks that "
    "change the code (ldmark::mark, LDMARK_PASS=loads or stores)";

// Fails the compilation, and says why once however many marks there are.
inline void refuse(llvm::Module &M, const llvm::Twine &Message) {
  constexpr llvm::StringLiteral AlreadyRefused = "ldmark.refused";
  if (M.getNamedMetadata(AlreadyRefused))
    return;
  M.getOrInsertNamedMetadata(AlreadyRefused);
  M.getContext().emitError(Message);
}

inline bool canObserve(const llvm::Instruction &I) {
  if (const auto *Call = llvm::dyn_cast<llvm::CallBase>(&I))
    return !Call->isInlineAsm();
  return llvm::isa<llvm::LoadInst, llvm::StoreInst, llvm::AtomicRMWInst, llvm::AtomicCmpXchgInst>(I);
}

} // namespace detail

// Marks the machine instructions that a load, a store, an atomic operation or a call becomes. Call it at the end of the
// pipeline: where the optimiser copies the instruction afterwards, a copy may go unreported.
inline void observe(llvm::Instruction &I, const Mark &Contents) {
  llvm::Module &M = *I.getModule();
  if (!LDMARK_CAN_OBSERVE)
    return detail::refuse(M, detail::NoHookMessage);
  if (!detail::canObserve(I))
    return detail::refuse(M, "ldmark: cannot observe '" + llvm::Twine(I.getOpcodeName()) + "' in " +
                                 I.getFunction()->getName() +
                                 ": only loads, stores, atomics and calls to functions can be; use ldmark::mark");

  // Under ThinLTO a pass runs when the file is compiled, and again in the link.
  if (detail::hasMark(I.getMetadata(detail::MarksKind), Contents))
    return;

  detail::Record Described = detail::recordFor(I, Contents);
  // This stands unless the code generator writes a record of its own for the mark.
  M.appendModuleInlineAsm(
      detail::assemblyFor(Described, detail::Kind::Lost, "0", detail::lost::InCodeGeneratorWithoutPlugin));
  detail::addMarks(I, detail::tagFor(M.getContext(), Described));
}

// Marks exactly this machine instruction. If a later pass replaces it, the mark is reported as lost.
inline void observe(llvm::MachineInstr &MI, const Mark &Contents) {
  llvm::MachineFunction &MF = *MI.getMF();
  llvm::Function &F = MF.getFunction();
  if (!LDMARK_CAN_OBSERVE)
    return detail::refuse(*F.getParent(), detail::NoHookMessage);

  detail::Record Described = {Contents};
  Described.setSource(MI.getDebugLoc().get());
  llvm::MDNode *Tag = detail::tagFor(F.getContext(), Described);
  F.addMetadata(detail::MachineMarksKind, *Tag);
  // The marker is for debug information. Unlike a label, it does not stop the instruction being merged or copied.
  MI.setHeapAllocMarker(MF, detail::joinTags(detail::asTag(MI.getHeapAllocMarker()), Tag));
}

} // namespace ldmark

#endif
