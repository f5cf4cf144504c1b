// The two passes that run in the code generator before instruction selection: one first, and one last.

#ifndef LDMARK_LLVM_OBSERVE_IR_PASSES_H
#define LDMARK_LLVM_OBSERVE_IR_PASSES_H

#include "Ledger.h"

#include "llvm/IR/InstIterator.h"

namespace ldmark::detail {

template <class Derived> class IrPass : public llvm::FunctionPass {
public:
  static inline char ID = 0;
  IrPass() : FunctionPass(ID) {}

  void getAnalysisUsage(llvm::AnalysisUsage &Usage) const override {
    Usage.addRequired<Ledger>();
    Usage.setPreservesAll();
  }
};

// Enters each mark in the ledger.
class OpenLedger : public IrPass<OpenLedger> {
  bool runOnFunction(llvm::Function &F) override {
    unsigned Kind = F.getContext().getMDKindID(MarksKind);
    bool HasMarks = false;
    for (llvm::Instruction &I : llvm::instructions(F)) {
      llvm::MDNode *Tag = I.getMetadata(Kind);
      if (!Tag)
        continue;
      HasMarks = true;
      FunctionLedger &Entries = getAnalysis<Ledger>().open(F);
      Entries.noteEntering(lost::InPreparation, Tag);
      Entries.Instructions.emplace_back(I, Tag);
      // An atomic operation may soon be expanded into a loop, whose instructions inherit nothing but its location.
      if (I.isAtomic())
        getAnalysis<Ledger>().locate(I, {Tag});
    }
    return HasMarks;
  }
};

// Moves each mark from our metadata, which instruction selection drops, onto something that it keeps.
class LoadCarriers : public IrPass<LoadCarriers> {
  bool runOnFunction(llvm::Function &F) override {
    FunctionLedger *Entries = getAnalysis<Ledger>().find(F);
    if (!Entries)
      return false;
    for (const TaggedInstruction &Tracked : Entries->Instructions)
      if (llvm::Instruction *I = Tracked.instruction())
        addMarks(*I, Tracked.tag());
    Entries->Instructions.clear();

    unsigned Kind = F.getContext().getMDKindID(MarksKind);
    for (llvm::Instruction &I : llvm::instructions(F)) {
      if (auto Located = Entries->Locations.find(I.getDebugLoc().get()); Located != Entries->Locations.end())
        Entries->noteEntering(lost::InSelection, Located->second.Tag);
      llvm::MDNode *Tag = I.getMetadata(Kind);
      if (!Tag)
        continue;
      Entries->noteEntering(lost::InSelection, Tag);
      if (auto *Call = llvm::dyn_cast<llvm::CallBase>(&I))
        getAnalysis<Ledger>().locate(I, {Tag, Call});
      else if (llvm::isa<llvm::LoadInst, llvm::StoreInst>(I))
        I.setMetadata(llvm::LLVMContext::MD_tbaa_struct, asTbaaStruct(Tag));
    }
    return true;
  }
};

} // namespace ldmark::detail

#endif
