// ldmark::mark: marks that arrive because they are part of the code.
//
// The backend drops metadata when it folds or merges an instruction, but never inline assembly. So a mark here is an
// anchor: a record in inline assembly that holds no instructions. Anchors hold the optimiser back.

#ifndef LDMARK_LLVM_MARKS_ANCHORS_H
#define LDMARK_LLVM_MARKS_ANCHORS_H

#include "Record.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"

namespace ldmark {
namespace detail {

// Inserts the records of one mark, which share an id.
class Anchors {
public:
  Anchors(llvm::Instruction &Marked, const Mark &Contents) : Marked(Marked), Common(recordFor(Marked, Contents)) {}

  // A declaration outlives the instruction. If the compiler removes that, the map still lists the mark, as discarded.
  void declare() const { Marked.getModule()->appendModuleInlineAsm(text(Kind::Declaration, "0", "")); }

  // Inserts a record before `Position`. It takes `Input` in a register, if there is one.
  void insert(Kind K, llvm::Instruction *Position, llvm::Value *Input = nullptr) const {
    llvm::Type *Void = llvm::Type::getVoidTy(Marked.getContext());
    if (Input)
      call(Position, text(K, "9901b", ""), "r", Void, Input);
    else
      call(Position, text(K, "9901b", ""), "", Void, {});
  }

  // Inserts a record before `Position` that names the register holding `Input`. Returns `Input` as it comes out again.
  llvm::Value *passThrough(Kind K, llvm::Instruction *Position, llvm::Value *Input) const {
    return call(Position, text(K, "9901b", "$0"), "=r,0", Input->getType(), Input);
  }

  // Has `Input` worked out and in a register by `Position`, with no record.
  llvm::Value *pin(llvm::Instruction *Position, llvm::Value *Input) const {
    return call(Position, "", "=r,0", Input->getType(), Input);
  }

private:
  std::string text(Kind K, llvm::StringRef Place, llvm::StringRef Operand) const {
    Record Written = Common;
    // A closing bracket needs only its id.
    if (K == Kind::Close)
      Written = {Mark{}, Common.Id};
    Written.IsUnoptimised = Marked.getFunction()->hasOptNone();
    return "9901: " + assemblyFor(Written, K, Place, Operand);
  }

  static llvm::Value *call(llvm::Instruction *Position, llvm::StringRef Text, llvm::StringRef Constraints,
                           llvm::Type *Result, llvm::ArrayRef<llvm::Value *> Inputs) {
    auto Parameters = llvm::to_vector(llvm::map_range(Inputs, [](llvm::Value *Input) { return Input->getType(); }));
    auto *Type = llvm::FunctionType::get(Result, Parameters, /*isVarArg=*/false);
    auto *Asm = llvm::InlineAsm::get(Type, Text, Constraints, /*hasSideEffects=*/true);
    llvm::CallInst *Call = llvm::IRBuilder<>(Position).CreateCall(Asm, Inputs);
    Call->setDoesNotThrow();
    return Call;
  }

  llvm::Instruction &Marked;
  Record Common;
};

inline bool fitsRegister(llvm::Type *Type, const llvm::Module &M) {
  if (!Type->isIntegerTy())
    return Type->isPointerTy();
  unsigned Bits = Type->getIntegerBitWidth();
  return Bits >= 8 && llvm::isPowerOf2_32(Bits) && Bits <= M.getDataLayout().getPointerSizeInBits();
}

// A volatile access stays between the brackets, in one piece and apart from its neighbours.
inline void bracket(llvm::LoadInst &Load, const Anchors &Out) {
  llvm::Instruction *After = Load.getNextNode();
  Load.setVolatile(true);
  Load.setOperand(Load.getPointerOperandIndex(), Out.passThrough(Kind::OpenLoad, &Load, Load.getPointerOperand()));
  if (!fitsRegister(Load.getType(), *Load.getModule()))
    return Out.insert(Kind::Close, After, Load.getPointerOperand());
  llvm::Value *Loaded = Out.passThrough(Kind::Close, After, &Load);
  Load.replaceUsesWithIf(Loaded, [&](llvm::Use &U) { return U.getUser() != Loaded; });
}

inline void bracket(llvm::StoreInst &Store, const Anchors &Out) {
  Store.setVolatile(true);
  if (fitsRegister(Store.getValueOperand()->getType(), *Store.getModule()))
    Store.setOperand(0, Out.pin(&Store, Store.getValueOperand()));
  Store.setOperand(Store.getPointerOperandIndex(), Out.passThrough(Kind::OpenStore, &Store, Store.getPointerOperand()));
  Out.insert(Kind::Close, Store.getNextNode(), Store.getPointerOperand());
}

// The nearest place for a point. Nothing may come before a phi or a landing pad, nor after a musttail call.
inline llvm::Instruction *pointFor(llvm::Instruction &I) {
  llvm::BasicBlock *Block = I.getParent();
  if (llvm::isa<llvm::PHINode>(I) || I.isEHPad())
    return &*Block->getFirstInsertionPt();
  llvm::CallInst *Tail = Block->getTerminatingMustTailCall();
  return Tail && Tail->comesBefore(&I) ? Tail : &I;
}

} // namespace detail

// Marks exactly a load or a store, which becomes volatile. For any other instruction, marks the point before it.
// Inserts instructions next to `I`, so collect what to mark before marking it.
inline void mark(llvm::Instruction &I, const Mark &Contents) {
  detail::Anchors Out(I, Contents);
  Out.declare();
  if (auto *Load = llvm::dyn_cast<llvm::LoadInst>(&I))
    detail::bracket(*Load, Out);
  else if (auto *Store = llvm::dyn_cast<llvm::StoreInst>(&I))
    detail::bracket(*Store, Out);
  else
    Out.insert(detail::Kind::Point, detail::pointFor(I));
}

// Says that an indirect call is virtual. Call it last: the optimiser cannot make the call direct afterwards.
inline void markVirtual(llvm::CallBase &Call, llvm::StringRef Class) {
  detail::Anchors Out(Call, {"virtual", std::nullopt, Class});
  Call.setCalledOperand(Out.passThrough(detail::Kind::VirtualCall, &Call, Call.getCalledOperand()));
  // The backend would otherwise share one call instruction between this call and a call of another kind.
  Call.setCannotMerge();
}

} // namespace ldmark

#endif
