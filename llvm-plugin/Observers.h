// The passes that observe every load, store, atomic operation or call that is left after optimisation.

#ifndef LDMARK_LLVM_OBSERVERS_H
#define LDMARK_LLVM_OBSERVERS_H

#include "Accesses.h"

#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/IntrinsicInst.h"

namespace ldmark {

enum class Observed { Loads, Stores, Atomics, Calls };

// A mark's value is its number within the module.
struct ObserveAll : llvm::PassInfoMixin<ObserveAll> {
  Observed Chosen;

  explicit ObserveAll(Observed Chosen) : Chosen(Chosen) {}

  llvm::PreservedAnalyses run(llvm::Module &M, llvm::ModuleAnalysisManager &) {
    withdrawPromise(M);
    uint64_t Number = 0;
    for (llvm::Function &F : M)
      if (!F.isDeclarationForLinker())
        for (llvm::Instruction &I : llvm::instructions(F))
          if (isChosen(I))
            observe(I, {markName(), Number++, noteFor(I)});
    return llvm::PreservedAnalyses::all();
  }
  static bool isRequired() { return true; }

  // Under LTO the optimiser is not done until the link, so that is where this pass must run. The compilation leaves a
  // lost mark in the module, and the pass takes it out again. So a link without the plugin does not go unnoticed.
  std::string promise() const {
    return detail::assemblyFor({Mark{markName()}}, detail::Kind::Lost, "0", detail::lost::InLinkWithoutPlugin) + "\n";
  }

private:
  void withdrawPromise(llvm::Module &M) const {
    llvm::SmallVector<llvm::StringRef> Others;
    llvm::StringRef(M.getModuleInlineAsm()).split(Others, promise());
    M.setModuleInlineAsm(llvm::join(Others, ""));
  }

  llvm::StringRef markName() const {
    switch (Chosen) {
    case Observed::Loads:
      return "load";
    case Observed::Stores:
      return "store";
    case Observed::Atomics:
      return "atomic";
    case Observed::Calls:
      return "call";
    }
    llvm_unreachable("every choice has a name");
  }

  bool isChosen(const llvm::Instruction &I) const {
    switch (Chosen) {
    case Observed::Loads:
      return llvm::isa<llvm::LoadInst>(I);
    case Observed::Stores:
      return llvm::isa<llvm::StoreInst>(I);
    case Observed::Atomics:
      return llvm::isa<llvm::AtomicRMWInst, llvm::AtomicCmpXchgInst>(I);
    case Observed::Calls:
      return llvm::isa<llvm::CallBase>(I) && !llvm::isa<llvm::IntrinsicInst>(I) && detail::canObserve(I);
    }
    llvm_unreachable("every choice has a test");
  }

  static std::string noteFor(llvm::Instruction &I) {
    if (const auto *Call = llvm::dyn_cast<llvm::CallBase>(&I))
      return calleeOf(*Call).str();
    if (const auto *Update = llvm::dyn_cast<llvm::AtomicRMWInst>(&I))
      return llvm::AtomicRMWInst::getOperationName(Update->getOperation()).str();
    if (llvm::isa<llvm::AtomicCmpXchgInst>(I))
      return I.getOpcodeName();
    return accessedType(I);
  }

  static llvm::StringRef calleeOf(const llvm::CallBase &Call) {
    const llvm::Value *Callee = Call.getCalledOperand()->stripPointerCasts();
    if (llvm::isa<llvm::GlobalValue>(Callee))
      return Callee->getName();
    return isLoadedFromVtable(*Callee) ? "(virtual)" : "(indirect)";
  }

  // When it optimises, clang gives each load of a vtable pointer a type of its own for alias analysis.
  static bool isLoadedFromVtable(const llvm::Value &Callee) {
    const auto *Slot = llvm::dyn_cast<llvm::LoadInst>(&Callee);
    if (!Slot)
      return false;
    const auto *Vtable = llvm::dyn_cast<llvm::LoadInst>(Slot->getPointerOperand()->stripInBoundsConstantOffsets());
    const llvm::MDNode *Type = Vtable ? Vtable->getMetadata(llvm::LLVMContext::MD_tbaa) : nullptr;
    return Type && Type->isTBAAVtableAccess();
  }
};

// Stands in for an observer when a file is compiled for LTO.
struct PromiseToObserve : llvm::PassInfoMixin<PromiseToObserve> {
  ObserveAll Observer;

  explicit PromiseToObserve(Observed Chosen) : Observer(Chosen) {}

  llvm::PreservedAnalyses run(llvm::Module &M, llvm::ModuleAnalysisManager &) {
    M.appendModuleInlineAsm(Observer.promise());
    return llvm::PreservedAnalyses::all();
  }
  static bool isRequired() { return true; }
};

// `ldmark pass-flags` asks for type tests unless it knows that all the passes observe, and type tests change the code.
struct WarnOfTypeTests : llvm::PassInfoMixin<WarnOfTypeTests> {
  llvm::PreservedAnalyses run(llvm::Module &M, llvm::ModuleAnalysisManager &) {
    bool HasTypeTests = M.getFunction("llvm.type.test") || M.getFunction("llvm.public.type.test");
    // With LTO they have uses of their own, so the unmarked build may have them too.
    bool IsForLto = M.getModuleFlag("EnableSplitLTOUnit");
    if (HasTypeTests && !IsForLto)
      M.getContext().diagnose(llvm::DiagnosticInfoInlineAsm(
          /*LocCookie=*/0,
          "ldmark: -fwhole-program-vtables changes the code; export LDMARK_PASS before running `ldmark pass-flags`",
          llvm::DS_Warning));
    return llvm::PreservedAnalyses::all();
  }
  static bool isRequired() { return true; }
};

} // namespace ldmark

#endif
