// A pass of your own. It tags each load of a struct's field with what only the compiler knows: which struct, and
// which offset. In the binary the load is just `ldr w9, [x0, #8]`, as it would be without the pass.

#include "Marks.h"

#include "llvm/IR/InstIterator.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Plugins/PassPlugin.h"

using namespace llvm;

namespace {

// An access tag is {the struct, the field's type, the offset}. For a plain variable the two types are the same.
std::optional<ldmark::Mark> describeField(const Instruction &I) {
  const MDNode *Tag = I.getMetadata(LLVMContext::MD_tbaa);
  if (!isa<LoadInst>(I) || !Tag || Tag->getOperand(0) == Tag->getOperand(1))
    return std::nullopt;
  const auto *Struct = cast<MDString>(cast<MDNode>(Tag->getOperand(0))->getOperand(0));
  const auto *Offset = mdconst::extract<ConstantInt>(Tag->getOperand(2));
  return ldmark::Mark{"field", Offset->getZExtValue(), Struct->getString()};
}

struct TagFields : PassInfoMixin<TagFields> {
  PreservedAnalyses run(Module &M, ModuleAnalysisManager &) {
    for (Function &F : M)
      for (Instruction &I : instructions(F))
        if (std::optional<ldmark::Mark> Field = describeField(I))
          ldmark::observe(I, *Field);
    return PreservedAnalyses::all();
  }
};

void addPass(PassBuilder &Builder) {
  Builder.registerOptimizerLastEPCallback([](ModulePassManager &Passes, auto...) { Passes.addPass(TagFields()); });
}

} // namespace

extern "C" PassPluginLibraryInfo llvmGetPassPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "tag-fields", "1", addPass};
}
