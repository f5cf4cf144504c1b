// A user's passes. The first runs before optimisation, and the start of a function's name says what it does there:
//
//   marked_*     marks each volatile load, with awkward text
//   observed_*   observes each volatile load, with the same text
//   misused_*    observes the return, which cannot be done
//   main         marks the return
//
// The second is a machine pass. In functions named machine_*, it observes each multiplication.
// The third runs after optimisation. In functions named late_*, it observes each load.

#include "Marks.h"

#include "llvm/CodeGen/TargetInstrInfo.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Plugins/PassPlugin.h"

using namespace llvm;

static ldmark::Mark awkwardMark(const Function &F) {
  return {F.getName(), 0xfedcba9876543210, "$0 ${1:x} {a|b} 100% \"q\" \\ \n\xc3\xa9"};
}

struct EarlyPass : PassInfoMixin<EarlyPass> {
  PreservedAnalyses run(Module &M, ModuleAnalysisManager &) {
    for (Function &F : M)
      for (Instruction &I : make_early_inc_range(instructions(F))) {
        bool IsVolatileLoad = isa<LoadInst>(I) && I.isVolatile();
        if (IsVolatileLoad && F.getName().starts_with("marked_"))
          ldmark::mark(I, awkwardMark(F));
        else if (IsVolatileLoad && F.getName().starts_with("observed_"))
          ldmark::observe(I, awkwardMark(F));
        else if (isa<ReturnInst>(I) && F.getName().starts_with("misused_"))
          ldmark::observe(I, {"return"});
        else if (isa<ReturnInst>(I) && F.getName() == "main")
          ldmark::mark(I, {"return"});
      }
    return PreservedAnalyses::none();
  }
};

struct ObserveMultiplications : MachineFunctionPass {
  static inline char ID = 0;
  ObserveMultiplications() : MachineFunctionPass(ID) {}

  bool runOnMachineFunction(MachineFunction &MF) override {
    if (!MF.getName().starts_with("machine_"))
      return false;
    uint64_t Number = 0;
    for (MachineBasicBlock &Block : MF)
      for (MachineInstr &MI : Block) {
        StringRef Opcode = MF.getSubtarget().getInstrInfo()->getName(MI.getOpcode());
        if (Opcode.contains("MUL") || Opcode.starts_with("MADD"))
          ldmark::observe(MI, {"multiply", Number++, Opcode});
      }
    return false;
  }
};

static RegisterPass<ObserveMultiplications> MachinePass("observe-multiplications", "Observe multiplications");
static RegisterTargetPassConfigCallback Hook([](TargetMachine &, PassManagerBase &, TargetPassConfig *Pipeline) {
  Pipeline->insertPass(&StackMapLivenessID, &ObserveMultiplications::ID);
});

// As the guide's example does, with no regard for the phase.
struct LatePass : PassInfoMixin<LatePass> {
  PreservedAnalyses run(Module &M, ModuleAnalysisManager &) {
    for (Function &F : M)
      for (Instruction &I : instructions(F))
        if (isa<LoadInst>(I) && F.getName().starts_with("late_"))
          ldmark::observe(I, {"late"});
    return PreservedAnalyses::all();
  }
};

static void addPass(PassBuilder &Builder) {
  Builder.registerOptimizerLastEPCallback([](ModulePassManager &Passes, auto...) { Passes.addPass(LatePass()); });
  Builder.registerPipelineStartEPCallback([](ModulePassManager &Passes, auto) { Passes.addPass(EarlyPass()); });
}

extern "C" PassPluginLibraryInfo llvmGetPassPluginInfo() { return {LLVM_PLUGIN_API_VERSION, "own", "1", addPass}; }
