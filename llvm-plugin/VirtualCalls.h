// Tells virtual calls from other indirect calls, which compile to the same instructions.
//
// Under -fwhole-program-vtables clang puts a type test on each vtable pointer, but the optimiser soon loses the link
// between the test and the call. A mark made that early would stop devirtualisation. So the first pass only tags the
// calls, with an attribute that follows them through inlining, and the second marks those that are still indirect.

#ifndef LDMARK_LLVM_VIRTUAL_CALLS_H
#define LDMARK_LLVM_VIRTUAL_CALLS_H

#include "Marks.h"

#include "llvm/Analysis/TypeMetadataUtils.h"
#include "llvm/Demangle/Demangle.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/PassManager.h"

namespace ldmark {

constexpr llvm::StringLiteral ClassAttribute = "ldmark-class";

struct TagVirtualCalls : llvm::PassInfoMixin<TagVirtualCalls> {
  llvm::PreservedAnalyses run(llvm::Module &M, llvm::ModuleAnalysisManager &) {
    for (llvm::Function &F : M)
      if (!F.isDeclaration())
        tagCallsIn(F);
    return llvm::PreservedAnalyses::none();
  }
  static bool isRequired() { return true; }

private:
  static void tagCallsIn(llvm::Function &F) {
    llvm::DominatorTree Dominators(F);
    for (llvm::Instruction &I : llvm::instructions(F)) {
      auto *Test = llvm::dyn_cast<llvm::IntrinsicInst>(&I);
      if (!Test || !llvm::is_contained({llvm::Intrinsic::type_test, llvm::Intrinsic::public_type_test},
                                       Test->getIntrinsicID()))
        continue;
      llvm::SmallVector<llvm::DevirtCallSite> Sites;
      llvm::SmallVector<llvm::CallInst *> Assumptions;
      llvm::findDevirtualizableCallsForTypeTest(Sites, Assumptions, Test, Dominators);
      for (llvm::DevirtCallSite &Site : Sites) {
        Site.CB.addFnAttr(llvm::Attribute::get(F.getContext(), ClassAttribute, className(*Test)));
        Site.CB.setCannotMerge();
      }
    }
  }

  // A type id is the symbol of the class's type name. A class that is private to its file has an id with no name.
  static std::string className(const llvm::IntrinsicInst &Test) {
    llvm::Metadata *TypeId = llvm::cast<llvm::MetadataAsValue>(Test.getArgOperand(1))->getMetadata();
    auto *Symbol = llvm::dyn_cast<llvm::MDString>(TypeId);
    if (!Symbol)
      return "(internal)";
    std::string Demangled = llvm::demangle(Symbol->getString());
    llvm::StringRef Name = Demangled;
    Name.consume_front("typeinfo name for ");
    return Name.str();
  }
};

struct MarkVirtualCalls : llvm::PassInfoMixin<MarkVirtualCalls> {
  llvm::PreservedAnalyses run(llvm::Module &M, llvm::ModuleAnalysisManager &) {
    for (llvm::Function &F : M)
      for (llvm::Instruction &I : llvm::instructions(F))
        if (auto *Call = llvm::dyn_cast<llvm::CallBase>(&I); Call && Call->hasFnAttr(ClassAttribute)) {
          if (Call->isIndirectCall())
            markVirtual(*Call, Call->getFnAttr(ClassAttribute).getValueAsString());
          // With LTO the pipeline runs again, and must not mark the call twice.
          Call->removeFnAttr(ClassAttribute);
        }
    return llvm::PreservedAnalyses::none();
  }
  static bool isRequired() { return true; }
};

} // namespace ldmark

#endif
