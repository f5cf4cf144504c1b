// What one code generator knows about the marks in its module.

#ifndef LDMARK_LLVM_OBSERVE_LEDGER_H
#define LDMARK_LLVM_OBSERVE_LEDGER_H

#include "Tag.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/IR/DIBuilder.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/ValueHandle.h"
#include "llvm/Pass.h"

#include <list>
#include <map>

namespace ldmark::detail {

// An instruction that is known by a debug location of its own.
struct LocatedTag {
  llvm::MDNode *Tag = nullptr;
  // Null for an atomic operation.
  const llvm::CallBase *Call = nullptr;
};

// Follows an IR instruction while passes merge it with its equals, which strips it of our metadata.
class TaggedInstruction final : public llvm::CallbackVH {
public:
  TaggedInstruction(llvm::Instruction &I, llvm::MDNode *Tag) : CallbackVH(&I), Tag(Tag) {}

  // Null once the instruction is gone.
  llvm::Instruction *instruction() const { return llvm::cast_or_null<llvm::Instruction>(getValPtr()); }
  llvm::MDNode *tag() const { return Tag; }

private:
  // A load may also be replaced by a value that was stored, and that value may come from a load of another address. So
  // the replacement must have the same operands, or choose among them as an instruction sunk from several blocks does.
  void allUsesReplacedWith(llvm::Value *Replacement) override {
    const llvm::Instruction *Old = instruction();
    const auto *New = llvm::dyn_cast<llvm::Instruction>(Replacement);
    if (!New || New->getOpcode() != Old->getOpcode() || New->getNumOperands() != Old->getNumOperands())
      return;
    for (auto [OldOperand, NewOperand] : llvm::zip(Old->operand_values(), New->operand_values()))
      if (NewOperand != OldOperand && !choosesFrom(NewOperand, Old->getParent(), OldOperand))
        return;
    setValPtr(Replacement);
  }

  static bool choosesFrom(const llvm::Value *Choice, const llvm::BasicBlock *Block, const llvm::Value *Wanted) {
    const auto *Phi = llvm::dyn_cast<llvm::PHINode>(Choice);
    return Phi && Phi->getBasicBlockIndex(Block) >= 0 && Phi->getIncomingValueForBlock(Block) == Wanted;
  }

  llvm::MDNode *Tag;
};

struct FunctionLedger {
  // Every mark, with the stage to blame if it does not reach the printer.
  llvm::MapVector<const llvm::MDNode *, llvm::StringRef> Marks;
  std::list<TaggedInstruction> Instructions;
  llvm::DenseMap<const llvm::DILocation *, LocatedTag> Locations;
  // The scope for an instruction that has no debug location. Null until the function has a located tag.
  llvm::DISubprogram *Scope = nullptr;
  // Present while a pass that merges tails runs.
  std::unique_ptr<llvm::MachineFunction::Delegate> MergeWatcher;
  // The tag of each memory operand, set aside during stack colouring.
  llvm::DenseMap<const llvm::MachineInstr *, llvm::SmallVector<llvm::MDNode *, 1>> SavedTags;

  void noteEntering(llvm::StringRef Stage, const llvm::MDNode *Tag) {
    for (const llvm::MDNode *MarkNode : marksIn(Tag))
      Marks[MarkNode] = Stage;
  }

  // A debug location that says the same as `Shared`, but stands for `Located` alone.
  llvm::DILocation *locate(const llvm::DILocation *Shared, LocatedTag Located) {
    llvm::DILocation *Own = Shared ? llvm::MDNode::replaceWithDistinct(Shared->clone())
                                   : llvm::DILocation::getDistinct(Scope->getContext(), 0, 0, Scope);
    Locations[Own] = Located;
    return Own;
  }
};

// An immutable pass lives as long as the code generator, and every other pass can reach it.
class Ledger : public llvm::ImmutablePass {
public:
  static inline char ID = 0;
  Ledger() : ImmutablePass(ID) {}

  // Each mark was declared as lost for want of the plugin. This code generator has it, so that can no longer be why.
  bool doInitialization(llvm::Module &M) override {
    llvm::SmallVector<llvm::StringRef> Parts;
    llvm::StringRef(M.getModuleInlineAsm()).split(Parts, endOfRecord(lost::InCodeGeneratorWithoutPlugin));
    if (Parts.size() == 1)
      return false;
    M.setModuleInlineAsm(llvm::join(Parts, endOfRecord(lost::InOptimiser)));
    return true;
  }

  FunctionLedger &open(const llvm::Function &F) { return Functions[&F]; }
  void close(const llvm::Function &F) { Functions.erase(&F); }

  // Null for a function with no marks, which our passes leave untouched.
  FunctionLedger *find(const llvm::Function &F) {
    auto Found = Functions.find(&F);
    return Found == Functions.end() ? nullptr : &Found->second;
  }

  void locate(llvm::Instruction &I, LocatedTag Located) {
    llvm::Function &F = *I.getFunction();
    FunctionLedger &Entries = open(F);
    Entries.Scope = F.getSubprogram() ? F.getSubprogram() : spareScope(*F.getParent());
    I.setDebugLoc(Entries.locate(I.getDebugLoc(), Located));
  }

  bool HasWarnedOfLibrary = false;

private:
  // The scope for all the functions that have no debug information.
  llvm::DISubprogram *spareScope(llvm::Module &M) {
    if (SpareScope)
      return SpareScope;
    // The verifier wants a scope to belong to a unit. Nothing is ever emitted for a unit of this kind.
    llvm::DIBuilder Builder(M);
    llvm::DIFile *File = Builder.createFile("ldmark", "");
    Builder.createCompileUnit(llvm::dwarf::DW_LANG_C, File, "ldmark", /*isOptimized=*/false, /*Flags=*/"", /*RV=*/0,
                              /*SplitName=*/"", llvm::DICompileUnit::NoDebug);
    SpareScope = Builder.createFunction(File, "ldmark", "", File, /*LineNo=*/0, Builder.createSubroutineType({}),
                                        /*ScopeLine=*/0, llvm::DINode::FlagZero, llvm::DISubprogram::SPFlagDefinition);
    Builder.finalize();
    return SpareScope;
  }

  llvm::DISubprogram *SpareScope = nullptr;
  std::map<const llvm::Function *, FunctionLedger> Functions;
};

} // namespace ldmark::detail

#endif
