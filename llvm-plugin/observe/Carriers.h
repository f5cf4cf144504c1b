// Which marks a machine instruction carries. A doubtful carrier counts for nothing: the mark is then reported as lost.

#ifndef LDMARK_LLVM_OBSERVE_CARRIERS_H
#define LDMARK_LLVM_OBSERVE_CARRIERS_H

#include "Ledger.h"

#include "llvm/CodeGen/MachineMemOperand.h"
#include "llvm/CodeGen/TargetLowering.h"
#include "llvm/CodeGen/TargetSubtargetInfo.h"

namespace ldmark::detail {

inline llvm::MDNode *tagOf(const llvm::MachineMemOperand &Access) {
  return tagInTbaaStruct(Access.getAAInfo().TBAAStruct);
}

// A copy of the operand with another tag, or with none.
inline llvm::MachineMemOperand *withTag(llvm::MachineFunction &MF, const llvm::MachineMemOperand &Access,
                                        llvm::MDNode *Tag) {
  llvm::AAMDNodes Info = Access.getAAInfo();
  Info.TBAAStruct = Tag ? asTbaaStruct(Tag) : nullptr;
  return MF.getMachineMemOperand(Access.getPointerInfo(), Access.getFlags(), Access.getMemoryType(),
                                 Access.getBaseAlign(), Info, Access.getRanges(), Access.getSyncScopeID(),
                                 Access.getSuccessOrdering(), Access.getFailureOrdering());
}

// A call's location is also on the helpers that prepare its arguments, such as memcpy and __tls_get_addr.
inline bool mayBeTheCall(const llvm::MachineInstr &MI, const llvm::CallBase &Call) {
  if (!MI.isCall())
    return false;
  const llvm::Function *Callee = Call.getCalledFunction();
  for (const llvm::MachineOperand &Operand : MI.operands()) {
    if (Operand.isGlobal() && Operand.getGlobal()->isThreadLocal())
      return false;
    // A callee that is known only by its name is one that the code generator chose.
    if (Operand.isSymbol() || Operand.isMCSymbol()) {
      llvm::StringRef Name = Operand.isSymbol() ? Operand.getSymbolName() : Operand.getMCSymbol()->getName();
      return Callee && (Callee->isIntrinsic() || Callee->getName() == Name);
    }
  }
  return true;
}

// Load-exclusive and store-exclusive are described as volatile.
inline bool hasAtomicOperand(const llvm::MachineInstr &MI) {
  return llvm::any_of(MI.memoperands(), [](auto *Access) { return Access->isAtomic() || Access->isVolatile(); });
}

// An atomic operation's location passes to all that its instructions are expanded into, and to the spills around them.
inline bool isAtomicAccess(const llvm::MachineInstr &MI) {
  if (!MI.mayLoadOrStore() || MI.isCall() || MI.isInlineAsm())
    return false;
  if (!MI.memoperands_empty())
    return hasAtomicOperand(MI);

  // A loop that is expanded after register allocation has no memory operands. Unlike a fence, its accesses take a
  // pointer, and unlike a push or a pop they leave the stack alone.
  const llvm::TargetSubtargetInfo &Subtarget = MI.getMF()->getSubtarget();
  llvm::Register StackPointer = Subtarget.getTargetLowering()->getStackPointerRegisterToSaveRestore();
  bool TakesPointer = false;
  for (auto [Operand, Description] : llvm::zip(MI.explicit_operands(), MI.getDesc().operands()))
    TakesPointer |= Operand.isReg() && Operand.isUse() && Operand.getReg() && !Description.isPredicate();
  return TakesPointer && !MI.readsRegister(StackPointer, Subtarget.getRegisterInfo());
}

// Right after selection: whether this is an atomic operation's access, or stands for a loop that will hold it. Unlike a
// load from the GOT, such an access names no symbol.
inline bool isOrBecomesAtomicAccess(const llvm::MachineInstr &MI) {
  if (MI.isCall() || MI.isInlineAsm())
    return false;
  if (!MI.memoperands_empty())
    return hasAtomicOperand(MI);
  if (!llvm::all_of(MI.explicit_uses(), [](auto &Operand) { return Operand.isReg() || Operand.isImm(); }))
    return false;
  return (MI.isPseudo() && MI.mayLoad() && MI.mayStore()) || isAtomicAccess(MI);
}

inline llvm::MDNode *tagByLocation(const llvm::MachineInstr &MI, const FunctionLedger &Entries) {
  auto Found = Entries.Locations.find(MI.getDebugLoc().get());
  if (Found == Entries.Locations.end())
    return nullptr;
  const LocatedTag &Located = Found->second;
  bool IsTheOne = Located.Call ? mayBeTheCall(MI, *Located.Call) : isAtomicAccess(MI);
  return IsTheOne ? Located.Tag : nullptr;
}

// The marks that came down from the IR. Null if there are none.
inline llvm::MDNode *carriedTag(const llvm::MachineInstr &MI, const FunctionLedger &Entries) {
  llvm::MDNode *Tag = tagByLocation(MI, Entries);
  for (const llvm::MachineMemOperand *Access : MI.memoperands())
    if ((Access->isLoad() && MI.mayLoad()) || (Access->isStore() && MI.mayStore()))
      Tag = joinTags(Tag, tagOf(*Access));
  return Tag;
}

} // namespace ldmark::detail

#endif
