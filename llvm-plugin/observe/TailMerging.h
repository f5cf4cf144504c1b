// Follows marks through tail merging, which makes blocks that end alike share one copy of that ending:
//
//   a: mov $1, %edi          a: mov $1, %edi
//      call fail                jmp tail
//   b: mov $2, %edi    =>    b: mov $2, %edi
//      call fail          tail: call fail

#ifndef LDMARK_LLVM_OBSERVE_TAIL_MERGING_H
#define LDMARK_LLVM_OBSERVE_TAIL_MERGING_H

#include "Carriers.h"

namespace ldmark::detail {

// Merging gives each instruction of the tail that it keeps a new debug location, and then erases the other tails, one
// by one and from front to back. So if every call starts with a location that the ledger knows, then when a call is
// erased the kept calls are those with an unknown one, in the same order.
class CallMergeWatcher final : public llvm::MachineFunction::Delegate {
public:
  CallMergeWatcher(llvm::MachineFunction &MF, FunctionLedger &Entries) : MF(MF), Entries(Entries) {
    for (llvm::MachineBasicBlock &Block : MF)
      for (llvm::MachineInstr &MI : Block)
        if (MI.isCall())
          track(MI, locatedCall(MI));
    MF.setDelegate(this);
  }

  ~CallMergeWatcher() override { MF.resetDelegate(this); }

private:
  void MF_HandleInsertion(llvm::MachineInstr &MI) override {
    if (MI.isCall())
      track(MI, locatedCall(MI));
  }

  void MF_HandleRemoval(llvm::MachineInstr &MI) override {
    if (!MI.isCall())
      return;
    // A block has lost its successors by the time that its tail is erased. A dead block has no predecessors either.
    const llvm::MachineBasicBlock &Block = *MI.getParent();
    bool IsMerge = Block.succ_empty() && (!Block.pred_empty() || Block.isEntryBlock() || Block.isEHPad());
    if (IsMerge)
      moveToKeptCall(MI);
    else
      KeptCalls.clear();
    Calls.erase(&MI);
  }

  void moveToKeptCall(const llvm::MachineInstr &Erased) {
    noticeNewMerge();
    if (KeptCalls.empty())
      return;
    llvm::MachineInstr *Kept = KeptCalls[ErasedCount++ % KeptCalls.size()];
    if (Kept == &Erased || !Kept->isIdenticalTo(Erased))
      return KeptCalls.clear();
    LocatedTag Joined = Calls.lookup(&Erased);
    if (!Joined.Tag)
      return;
    Joined.Tag = joinTags(Calls.lookup(Kept).Tag, Joined.Tag);
    track(*Kept, Joined);
  }

  void noticeNewMerge() {
    llvm::SmallVector<llvm::MachineInstr *> Relocated;
    for (llvm::MachineBasicBlock &Block : MF)
      for (llvm::MachineInstr &MI : Block)
        if (MI.isCall() && !Entries.Locations.contains(MI.getDebugLoc().get()))
          Relocated.push_back(&MI);
    if (Relocated.empty())
      return;
    for (llvm::MachineInstr *Kept : Relocated)
      track(*Kept, Calls.lookup(Kept));
    KeptCalls = Relocated;
    ErasedCount = 0;
  }

  LocatedTag locatedCall(const llvm::MachineInstr &MI) const {
    return tagByLocation(MI, Entries) ? Entries.Locations.lookup(MI.getDebugLoc().get()) : LocatedTag{};
  }

  void track(llvm::MachineInstr &Call, LocatedTag Located) {
    Call.setDebugLoc(Entries.locate(Call.getDebugLoc(), Located));
    Calls[&Call] = Located;
  }

  llvm::MachineFunction &MF;
  FunctionLedger &Entries;
  // What each call carried before a merge took its location away.
  llvm::DenseMap<const llvm::MachineInstr *, LocatedTag> Calls;
  // Of the latest merge.
  llvm::SmallVector<llvm::MachineInstr *> KeptCalls;
  size_t ErasedCount = 0;
};

// A merged load or store gets the memory operands of all its sources, and so their marks. But where those operands are
// equal it should get only one, and our tags make them differ. Some later passes count operands, so this leaves the
// instruction with the one that it would have had.
inline void joinEqualOperands(llvm::MachineInstr &MI) {
  if (MI.getNumMemOperands() < 2)
    return;
  llvm::MachineFunction &MF = *MI.getMF();
  const llvm::MachineMemOperand *First = withTag(MF, *MI.memoperands().front(), nullptr);
  llvm::MDNode *Joined = nullptr;
  for (const llvm::MachineMemOperand *Access : MI.memoperands()) {
    if (*withTag(MF, *Access, nullptr) != *First)
      return;
    Joined = joinTags(Joined, tagOf(*Access));
  }
  if (Joined)
    MI.setMemRefs(MF, withTag(MF, *First, Joined));
}

} // namespace ldmark::detail

#endif
