// A user's pass that marks before optimisation, with awkward text: every volatile load, and every return.

#include "Marks.h"

#include "llvm/IR/InstIterator.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Plugins/PassPlugin.h"

using namespace llvm;

struct EarlyPass : PassInfoMixin<EarlyPass> {
  PreservedAnalyses run(Module &M, ModuleAnalysisManager &) {
    for (Function &F : M)
      for (Instruction &I : make_early_inc_range(instructions(F))) {
        if (isa<LoadInst>(I) && I.isVolatile())
          ldmark::mark(I, {F.getName(), 0xfedcba9876543210, "$0 ${1:x} {a|b} 100% \"q\" \\ \n\xc3\xa9"});
        else if (isa<ReturnInst>(I) && F.getName() == "main")
          ldmark::mark(I, {"return"});
      }
    return PreservedAnalyses::none();
  }
};

static void addPass(PassBuilder &Builder) {
  Builder.registerPipelineStartEPCallback([](ModulePassManager &Passes, auto) { Passes.addPass(EarlyPass()); });
}

extern "C" PassPluginLibraryInfo llvmGetPassPluginInfo() { return {LLVM_PLUGIN_API_VERSION, "early", "1", addPass}; }
