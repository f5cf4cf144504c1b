// The ready-made passes. LDMARK_PASS, in clang's environment, picks one or several.

#include "Accesses.h"
#include "Observers.h"
#include "VirtualCalls.h"

#include "llvm/ADT/StringSwitch.h"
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
  std::string Message;

  PreservedAnalyses run(Module &M, ModuleAnalysisManager &) {
    M.getContext().emitError(Message);
    return PreservedAnalyses::all();
  }
  static bool isRequired() { return true; }
};

// The callbacks' later parameters differ between LLVM versions.
template <class Pass> auto adding(Pass P) {
  return [P](ModulePassManager &Passes, auto...) { Passes.addPass(Pass(P)); };
}

void refuse(PassBuilder &Builder, const Twine &Message) {
  Builder.registerPipelineStartEPCallback(adding(Refuse{{}, Message.str()}));
}

void addObserver(PassBuilder &Builder, [[maybe_unused]] ldmark::Observed Chosen) {
#if LDMARK_CAN_OBSERVE
  Builder.registerOptimizerLastEPCallback([Chosen](ModulePassManager &Passes, auto, ThinOrFullLTOPhase Phase) {
    if (Phase == ThinOrFullLTOPhase::ThinLTOPreLink || Phase == ThinOrFullLTOPhase::FullLTOPreLink)
      Passes.addPass(ldmark::PromiseToObserve(Chosen));
    else
      Passes.addPass(ldmark::ObserveAll(Chosen));
  });
  Builder.registerFullLinkTimeOptimizationLastEPCallback(adding(ldmark::ObserveAll(Chosen)));
#else
  refuse(Builder, ldmark::detail::NoHookMessage);
#endif
}

std::optional<ldmark::Observed> observedBy(StringRef Choice) {
  return StringSwitch<std::optional<ldmark::Observed>>(Choice)
      .Case("observe-loads", ldmark::Observed::Loads)
      .Case("observe-stores", ldmark::Observed::Stores)
      .Case("observe-atomics", ldmark::Observed::Atomics)
      .Case("observe-calls", ldmark::Observed::Calls)
      .Default(std::nullopt);
}

void addChosenPasses(PassBuilder &Builder) {
  const char *Setting = std::getenv("LDMARK_PASS");
  SmallVector<StringRef> Choices;
  StringRef(Setting ? Setting : "virtual-calls").split(Choices, ',');
  for (StringRef Choice : Choices) {
    if (std::optional<ldmark::Observed> Chosen = observedBy(Choice)) {
      addObserver(Builder, *Chosen);
    } else if (Choice == "virtual-calls") {
      Builder.registerPipelineStartEPCallback(adding(ldmark::TagVirtualCalls()));
      Builder.registerOptimizerLastEPCallback(adding(ldmark::MarkVirtualCalls()));
    } else if (Choice == "loads") {
      Builder.registerOptimizerLastEPCallback(adding(ldmark::MarkAccesses<LoadInst>()));
    } else if (Choice == "stores") {
      Builder.registerOptimizerLastEPCallback(adding(ldmark::MarkAccesses<StoreInst>()));
    } else if (!Choice.empty()) {
      refuse(Builder, "ldmark: LDMARK_PASS has '" + Choice +
                          "'; set it to observe-loads, observe-stores, observe-atomics, observe-calls, "
                          "virtual-calls, loads or stores");
    }
  }
  if (all_of(Choices, observedBy))
    Builder.registerPipelineStartEPCallback(adding(ldmark::WarnOfTypeTests()));
}

} // namespace

extern "C" PassPluginLibraryInfo llvmGetPassPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "ldmark", "1", addChosenPasses};
}
