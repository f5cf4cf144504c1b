// The ready-made passes. LDMARK_PASS, in clang's environment, picks one or several: virtual-calls, loads, stores.

#include "Accesses.h"
#include "VirtualCalls.h"

#include "llvm/Config/llvm-config.h"
#include "llvm/Passes/PassBuilder.h"
#if LLVM_VERSION_MAJOR >= 22
#include "llvm/Plugins/PassPlugin.h"
#else
#include "llvm/Passes/PassPlugin.h"
#endif

#include <cstdlib>

using namespace llvm;

namespace {

// Fails the compilation with an ordinary diagnostic. A misspelt pass must not give a build with no marks.
struct Refuse : PassInfoMixin<Refuse> {
  std::string Choice;

  PreservedAnalyses run(Module &M, ModuleAnalysisManager &) {
    M.getContext().emitError("ldmark: LDMARK_PASS has '" + Choice + "'; set it to virtual-calls, loads or stores");
    return PreservedAnalyses::all();
  }
  static bool isRequired() { return true; }
};

// The callbacks' later parameters differ between LLVM versions.
template <class Pass> auto adding(Pass P) {
  return [P](ModulePassManager &Passes, auto...) { Passes.addPass(Pass(P)); };
}

void addChosenPasses(PassBuilder &Builder) {
  const char *Setting = std::getenv("LDMARK_PASS");
  for (StringRef Choice : split(Setting ? Setting : "virtual-calls", ',')) {
    if (Choice == "virtual-calls") {
      Builder.registerPipelineStartEPCallback(adding(ldmark::TagVirtualCalls()));
      Builder.registerOptimizerLastEPCallback(adding(ldmark::MarkVirtualCalls()));
    } else if (Choice == "loads") {
      Builder.registerOptimizerLastEPCallback(adding(ldmark::MarkAccesses<LoadInst>()));
    } else if (Choice == "stores") {
      Builder.registerOptimizerLastEPCallback(adding(ldmark::MarkAccesses<StoreInst>()));
    } else {
      Builder.registerPipelineStartEPCallback(adding(Refuse{{}, Choice.str()}));
    }
  }
}

} // namespace

extern "C" PassPluginLibraryInfo llvmGetPassPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "ldmark", "1", addChosenPasses};
}
