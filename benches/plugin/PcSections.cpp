// The alternative that benches/plugin.sh measures against: numbers the same loads as LDMARK_PASS=loads does, in
// !pcsections metadata. Prints how many there are.

#include "llvm/IR/InstIterator.h"
#include "llvm/IR/MDBuilder.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Plugins/PassPlugin.h"

using namespace llvm;

struct PcSections : PassInfoMixin<PcSections> {
  PreservedAnalyses run(Module &M, ModuleAnalysisManager &) {
    MDBuilder Metadata(M.getContext());
    unsigned Loads = 0;
    for (Function &F : M)
      for (Instruction &I : instructions(F))
        if (isa<LoadInst>(I)) {
          Constant *Number = ConstantInt::get(Type::getInt32Ty(M.getContext()), Loads++);
          I.setMetadata(LLVMContext::MD_pcsections, Metadata.createPCSections({{"load", {Number}}}));
        }
    outs() << Loads << '\n';
    return PreservedAnalyses::all();
  }
};

static void addPass(PassBuilder &Builder) {
  Builder.registerOptimizerLastEPCallback([](ModulePassManager &Passes, auto...) { Passes.addPass(PcSections()); });
}

extern "C" PassPluginLibraryInfo llvmGetPassPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "pcsections", "1", addPass};
}
