// Marks every load, or every store, that is left after optimisation.

#ifndef LDMARK_LLVM_ACCESSES_H
#define LDMARK_LLVM_ACCESSES_H

#include "Marks.h"

#include "llvm/IR/InstIterator.h"
#include "llvm/IR/PassManager.h"

namespace ldmark {

inline std::string accessedType(llvm::Instruction &Access) {
  std::string Type;
  llvm::raw_string_ostream(Type) << *llvm::getLoadStoreType(&Access);
  return Type;
}

// A mark is named "load" or "store". Its value is its number within the module, and its note is the type accessed.
template <class Access> struct MarkAccesses : llvm::PassInfoMixin<MarkAccesses<Access>> {
  llvm::PreservedAnalyses run(llvm::Module &M, llvm::ModuleAnalysisManager &) {
    llvm::SmallVector<llvm::Instruction *> Accesses;
    for (llvm::Function &F : M)
      if (!F.isDeclarationForLinker())
        for (llvm::Instruction &I : llvm::instructions(F))
          if (llvm::isa<Access>(I))
            Accesses.push_back(&I);
    for (auto [Number, I] : llvm::enumerate(Accesses))
      mark(*I, {I->getOpcodeName(), Number, accessedType(*I)});
    return llvm::PreservedAnalyses::none();
  }
  static bool isRequired() { return true; }
};

} // namespace ldmark

#endif
