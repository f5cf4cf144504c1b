// Adds our passes and our printer to each code generator that the process builds, from the moment the plugin is loaded.
// They do nothing to a function that has no observed instruction.

#ifndef LDMARK_LLVM_OBSERVE_HOOKS_H
#define LDMARK_LLVM_OBSERVE_HOOKS_H

#include "IrPasses.h"
#include "MachinePasses.h"
#include "Printer.h"

#include "llvm/CodeGen/Passes.h"
#include "llvm/CodeGen/StackProtector.h"
#include "llvm/CodeGen/TargetPassConfig.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Target/RegisterTargetPassConfigCallback.h"

#include <map>
#include <mutex>

namespace ldmark::detail {

// LLVM gives a plugin no hold on the asm printer, so we stand in for the function with which a target makes one.
class PrinterFactory {
public:
  static void install(const llvm::Target &Target) {
    std::lock_guard<std::mutex> Lock(Mutex);
    bool IsNew = Originals.emplace(&Target, Target).second;
    if (IsNew)
      llvm::TargetRegistry::RegisterAsmPrinter(const_cast<llvm::Target &>(Target), create);
  }

private:
  static llvm::AsmPrinter *create(llvm::TargetMachine &Machine, std::unique_ptr<llvm::MCStreamer> &&Streamer) {
    std::lock_guard<std::mutex> Lock(Mutex);
    llvm::AsmPrinter *Printer = Originals.at(&Machine.getTarget()).createAsmPrinter(Machine, std::move(Streamer));
    if (Printer)
      Printer->addAsmPrinterHandler(std::make_unique<RecordPrinter>(*Printer));
    return Printer;
  }

  // ThinLTO builds a code generator on each of its threads.
  static inline std::mutex Mutex;
  // Each target as it was before we changed it.
  static inline std::map<const llvm::Target *, llvm::Target> Originals;
};

inline void extendCodeGenerator(llvm::TargetMachine &Machine, llvm::PassManagerBase &Passes,
                                llvm::TargetPassConfig *Pipeline) {
  Passes.add(new Ledger());
  Passes.add(new OpenLedger());
  // Each pass on the right runs after the one on the left. The stack protector is the last to change the IR.
  Pipeline->insertPass(&llvm::StackProtector::ID, &LoadCarriers::ID);
  Pipeline->insertPass(&llvm::FinalizeISelID, &CheckSelection::ID);
  if (Machine.getOptLevel() != llvm::CodeGenOptLevel::None) {
    Pipeline->insertPass(&llvm::OptimizePHIsLegacyID, &SaveTags::ID);
    Pipeline->insertPass(&llvm::StackColoringLegacyID, &RestoreTags::ID);
    Pipeline->insertPass(&llvm::MachineLateInstrsCleanupID, &BeforeTailMerging::ID);
    Pipeline->insertPass(&llvm::BranchFolderPassID, &AfterTailMerging::ID);
    Pipeline->insertPass(&llvm::GCMachineCodeAnalysisID, &BeforeTailMerging::ID);
    Pipeline->insertPass(&llvm::MachineBlockPlacementID, &AfterTailMerging::ID);
  }
  PrinterFactory::install(Machine.getTarget());
}

struct Registrations {
  llvm::RegisterPass<Ledger> LedgerPass{"ldmark-ledger", "ldmark: the ledger", /*CFGOnly=*/false, /*is_analysis=*/true};
  llvm::RegisterPass<OpenLedger> Open{"ldmark-open-ledger", "ldmark: list the marks"};
  llvm::RegisterPass<LoadCarriers> Load{"ldmark-load-carriers", "ldmark: put the marks on their carriers"};
  llvm::RegisterPass<CheckSelection> Check{"ldmark-check-selection", "ldmark: find the marks after selection"};
  llvm::RegisterPass<SaveTags> Save{"ldmark-save-tags", "ldmark: save the tags"};
  llvm::RegisterPass<RestoreTags> Restore{"ldmark-restore-tags", "ldmark: restore the tags"};
  llvm::RegisterPass<BeforeTailMerging> Before{"ldmark-before-merging", "ldmark: watch for merged calls"};
  llvm::RegisterPass<AfterTailMerging> After{"ldmark-after-merging", "ldmark: tidy up merged accesses"};
  llvm::RegisterTargetPassConfigCallback Callback{extendCodeGenerator};
};

inline Registrations Registered;

} // namespace ldmark::detail

#endif
