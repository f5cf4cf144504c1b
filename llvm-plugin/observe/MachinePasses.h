// The passes that look after the carriers between instruction selection and the printer.

#ifndef LDMARK_LLVM_OBSERVE_MACHINE_PASSES_H
#define LDMARK_LLVM_OBSERVE_MACHINE_PASSES_H

#include "Recovery.h"
#include "TailMerging.h"

#include "llvm/CodeGen/MachineFunctionPass.h"
#include "llvm/IR/DiagnosticInfo.h"

namespace ldmark::detail {

template <class Derived> class MachinePass : public llvm::MachineFunctionPass {
public:
  static inline char ID = 0;
  MachinePass() : MachineFunctionPass(ID) {}

  void getAnalysisUsage(llvm::AnalysisUsage &Usage) const override {
    Usage.addRequired<Ledger>();
    Usage.setPreservesAll();
    MachineFunctionPass::getAnalysisUsage(Usage);
  }

  bool runOnMachineFunction(llvm::MachineFunction &MF) final {
    if (FunctionLedger *Entries = getAnalysis<Ledger>().find(MF.getFunction()))
      static_cast<Derived *>(this)->run(MF, *Entries);
    return false;
  }
};

// Runs right after instruction selection.
struct CheckSelection : MachinePass<CheckSelection> {
  void run(llvm::MachineFunction &MF, FunctionLedger &Entries) {
    forgetAmbiguousCalls(MF, Entries);
    noteLibraryCalls(MF, Entries);
    narrowAtomicLocations(MF, Entries);
    noteArrivals(MF, Entries);
    recoverAccesses(MF, Entries);
    noteArrivals(MF, Entries);
  }

  // An atomic operation's location is also on its fences, and on the loads that fetch its address. They get an equal
  // one that carries nothing.
  static void narrowAtomicLocations(llvm::MachineFunction &MF, FunctionLedger &Entries) {
    for (llvm::MachineBasicBlock &Block : MF)
      for (llvm::MachineInstr &MI : Block) {
        LocatedTag Located = Entries.Locations.lookup(MI.getDebugLoc().get());
        if (Located.Tag && !Located.Call && !isOrBecomesAtomicAccess(MI))
          MI.setDebugLoc(llvm::MDNode::replaceWithUniqued(MI.getDebugLoc()->clone()));
      }
  }

  static void noteArrivals(llvm::MachineFunction &MF, FunctionLedger &Entries) {
    for (llvm::MachineBasicBlock &Block : MF)
      for (llvm::MachineInstr &MI : Block)
        Entries.noteEntering(lost::InMachinePasses, carriedTag(MI, Entries));
  }

  // An atomic operation that became a call has its access in a library, where it is shared with every other caller.
  void noteLibraryCalls(llvm::MachineFunction &MF, FunctionLedger &Entries) {
    for (llvm::MachineBasicBlock &Block : MF)
      for (llvm::MachineInstr &MI : Block) {
        LocatedTag Located = Entries.Locations.lookup(MI.getDebugLoc().get());
        if (!MI.isCall() || !Located.Tag || Located.Call)
          continue;
        Entries.noteEntering(lost::InLibraryCall, Located.Tag);
        if (!std::exchange(getAnalysis<Ledger>().HasWarnedOfLibrary, true))
          MF.getFunction().getContext().diagnose(llvm::DiagnosticInfoInlineAsm(
              /*LocCookie=*/0,
              "ldmark: an atomic operation in " + MF.getName() +
                  " becomes a library call, which has no access to observe; on AArch64, -mno-outline-atomics avoids it",
              llvm::DS_Warning));
      }
  }

  // Nothing has been copied yet, so of two calls with one location, one is a helper that we cannot tell apart.
  static void forgetAmbiguousCalls(llvm::MachineFunction &MF, FunctionLedger &Entries) {
    llvm::SmallPtrSet<const llvm::DILocation *, 32> Seen;
    for (llvm::MachineBasicBlock &Block : MF)
      for (llvm::MachineInstr &MI : Block)
        if (MI.isCall() && tagByLocation(MI, Entries) && !Seen.insert(MI.getDebugLoc().get()).second)
          Entries.Locations.erase(MI.getDebugLoc().get());
  }
};

// Stack colouring wipes the alias information of most memory operands, and our tags with it. These two run around it.
struct SaveTags : MachinePass<SaveTags> {
  static void run(llvm::MachineFunction &MF, FunctionLedger &Entries) {
    for (llvm::MachineBasicBlock &Block : MF)
      for (llvm::MachineInstr &MI : Block)
        for (const llvm::MachineMemOperand *Access : MI.memoperands())
          Entries.SavedTags[&MI].push_back(tagOf(*Access));
  }
};

struct RestoreTags : MachinePass<RestoreTags> {
  static void run(llvm::MachineFunction &MF, FunctionLedger &Entries) {
    for (llvm::MachineBasicBlock &Block : MF)
      for (llvm::MachineInstr &MI : Block)
        restore(MI, Entries.SavedTags.lookup(&MI));
    Entries.SavedTags.clear();
  }

  static void restore(llvm::MachineInstr &MI, llvm::ArrayRef<llvm::MDNode *> Saved) {
    if (Saved.empty() || Saved.size() != MI.getNumMemOperands())
      return;
    llvm::SmallVector<llvm::MachineMemOperand *> Accesses(MI.memoperands());
    for (auto [Access, Tag] : llvm::zip(Accesses, Saved))
      if (Tag != tagOf(*Access))
        Access = withTag(*MI.getMF(), *Access, Tag);
    MI.setMemRefs(*MI.getMF(), Accesses);
  }
};

// These two run around each pass that merges tails.
struct BeforeTailMerging : MachinePass<BeforeTailMerging> {
  static void run(llvm::MachineFunction &MF, FunctionLedger &Entries) {
    Entries.MergeWatcher.reset();
    if (Entries.Scope)
      Entries.MergeWatcher = std::make_unique<CallMergeWatcher>(MF, Entries);
  }
};

struct AfterTailMerging : MachinePass<AfterTailMerging> {
  static void run(llvm::MachineFunction &MF, FunctionLedger &Entries) {
    Entries.MergeWatcher.reset();
    for (llvm::MachineBasicBlock &Block : MF)
      for (llvm::MachineInstr &MI : Block)
        joinEqualOperands(MI);
  }
};

} // namespace ldmark::detail

#endif
