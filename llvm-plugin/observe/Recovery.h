// Wins back the loads and stores whose tags instruction selection dropped.
//
// Selection often rebuilds an access: it narrows a load whose upper bits are masked off, or joins four byte stores into
// one. The new memory operand has no tag, but it still says which bytes it touches, as an IR pointer and an offset:
//
//   store i8 1, ptr %p                 MOV16mi ... :: (store (s16) into %ir.p)
//   store i8 2, ptr %p.plus.1
//
// If just one store in the block writes a byte, then a machine store from that block that writes the byte performs it.
//
// Selection also keeps only one of two loads that must give the same value, which is common in unoptimised code. The
// one that is kept then performs both.

#ifndef LDMARK_LLVM_OBSERVE_RECOVERY_H
#define LDMARK_LLVM_OBSERVE_RECOVERY_H

#include "Carriers.h"

namespace ldmark::detail {

// Bytes at known distances from a pointer.
struct ByteRange {
  const llvm::Value *Base = nullptr;
  int64_t Start = INT64_MIN;
  int64_t End = INT64_MAX;

  // With no size, every byte that the pointer could reach.
  static ByteRange at(const llvm::Value &Pointer, int64_t Offset, llvm::LocationSize Size,
                      const llvm::DataLayout &Layout) {
    llvm::APInt Distance(Layout.getIndexTypeSizeInBits(Pointer.getType()), 0);
    const llvm::Value *Base = Pointer.stripAndAccumulateConstantOffsets(Layout, Distance, /*AllowNonInbounds=*/true);
    if (!Size.isPrecise() || Size.isScalable() || !Distance.isSignedIntN(48))
      return {Base};
    int64_t Start = Distance.getSExtValue() + Offset;
    return {Base, Start, Start + int64_t(Size.getValue().getFixedValue())};
  }

  bool isExact() const { return End != INT64_MAX; }
  bool overlaps(const ByteRange &Other) const { return Base == Other.Base && Start < Other.End && Other.Start < End; }
  bool contains(const ByteRange &Other) const { return Base == Other.Base && Start <= Other.Start && Other.End <= End; }
};

// The accesses of one IR block, and of the machine blocks that it became.
class BlockRecovery {
public:
  BlockRecovery(const llvm::BasicBlock &Block, llvm::ArrayRef<llvm::MachineInstr *> Selected)
      : Layout(Block.getDataLayout()) {
    unsigned Writes = 0;
    for (const llvm::Instruction &I : Block) {
      WritesBefore[&I] = Writes;
      Writes += I.mayWriteToMemory();
      listAccesses(I);
    }
    for (llvm::MachineInstr *MI : Selected)
      for (auto [Index, Operand] : llvm::enumerate(MI->memoperands())) {
        ByteRange Bytes;
        if (const llvm::Value *Pointer = Operand->getValue())
          Bytes = ByteRange::at(*Pointer, Operand->getOffset(), Operand->getSize(), Layout);
        MachineAccesses.push_back({MI, Index, Bytes, tagOf(*Operand)});
      }
  }

  // `Tag` holds the marks of a load or a store that no machine instruction carries.
  void recover(const llvm::Instruction &Lost, llvm::MDNode *Tag) {
    if (!findRebuilt(Lost, Tag) && llvm::isa<llvm::LoadInst>(Lost))
      findEqualLoad(Lost, Tag);
  }

private:
  struct IrAccess {
    const llvm::Instruction *Instruction;
    ByteRange Bytes;
  };

  struct MachineAccess {
    llvm::MachineInstr *Instruction;
    size_t Index;
    ByteRange Bytes;
    // As selection left it.
    llvm::MDNode *OriginalTag;

    const llvm::MachineMemOperand &operand() const { return *Instruction->memoperands()[Index]; }
  };

  ByteRange bytesOf(const llvm::Instruction &Access) const {
    auto Size = llvm::LocationSize::precise(Layout.getTypeStoreSize(llvm::getLoadStoreType(&Access)));
    return ByteRange::at(*llvm::getLoadStorePointerOperand(&Access), 0, Size, Layout);
  }

  void listAccesses(const llvm::Instruction &I) {
    if (llvm::isa<llvm::LoadInst, llvm::StoreInst>(I))
      return IrAccesses.push_back({&I, bytesOf(I)});
    if (!becomesAccesses(I))
      return;
    for (const llvm::Value *Operand : I.operand_values())
      if (Operand->getType()->isPointerTy())
        IrAccesses.push_back({&I, ByteRange::at(*Operand, 0, llvm::LocationSize::beforeOrAfterPointer(), Layout)});
  }

  // Selection may turn these into loads and stores too, as it does a short memcpy. An ordinary call stays a call.
  static bool becomesAccesses(const llvm::Instruction &I) {
    if (!I.mayReadOrWriteMemory() || I.isLifetimeStartOrEnd())
      return false;
    const auto *Call = llvm::dyn_cast<llvm::CallBase>(&I);
    if (!Call || Call->hasByValArgument())
      return true;
    const llvm::Function *Callee = Call->getCalledFunction();
    return Callee && Callee->isDeclaration();
  }

  bool findRebuilt(const llvm::Instruction &Lost, llvm::MDNode *Tag) {
    bool IsLoad = llvm::isa<llvm::LoadInst>(Lost);
    ByteRange Bytes = bytesOf(Lost);
    if (!Bytes.isExact())
      return false;
    // A load of bytes that the block writes may have been replaced by the value written. Then a wider load that
    // happens to cover them is not this one.
    bool MayBeForwarded = false;
    for (const IrAccess &Other : IrAccesses) {
      if (Other.Instruction == &Lost || !Other.Bytes.overlaps(Bytes))
        continue;
      if (IsLoad ? !llvm::isa<llvm::StoreInst>(Other.Instruction) : !llvm::isa<llvm::LoadInst>(Other.Instruction))
        return false;
      MayBeForwarded |= IsLoad && Other.Instruction->comesBefore(&Lost);
    }

    bool IsFound = false;
    for (const MachineAccess &Candidate : MachineAccesses) {
      if (!Candidate.Bytes.isExact() || !Candidate.Bytes.overlaps(Bytes))
        continue;
      if (IsLoad ? !Candidate.operand().isLoad() : !Candidate.operand().isStore())
        continue;
      if (MayBeForwarded && !Bytes.contains(Candidate.Bytes))
        continue;
      addTag(Candidate, Tag);
      IsFound = true;
    }
    return IsFound;
  }

  void findEqualLoad(const llvm::Instruction &Lost, llvm::MDNode *Tag) {
    for (const IrAccess &Earlier : IrAccesses) {
      if (Earlier.Instruction == &Lost)
        return;
      if (!llvm::isa<llvm::LoadInst>(Earlier.Instruction) || !haveSameValue(*Earlier.Instruction, Lost))
        continue;
      // The first of the equal loads is the one that selection keeps. Its tag shows where it went.
      llvm::MDNode *EarlierTag = Earlier.Instruction->getMetadata(MarksKind);
      if (!EarlierTag)
        return;
      for (const MachineAccess &Candidate : MachineAccesses)
        if (Candidate.OriginalTag == EarlierTag)
          addTag(Candidate, Tag);
      return;
    }
  }

  // Whether two values are the same computation, on the same memory.
  bool haveSameValue(const llvm::Value &One, const llvm::Value &Other, unsigned DepthLeft = 12) const {
    if (&One == &Other)
      return true;
    const auto *First = llvm::dyn_cast<llvm::Instruction>(&One);
    const auto *Second = llvm::dyn_cast<llvm::Instruction>(&Other);
    if (DepthLeft == 0 || !WritesBefore.contains(First) || !WritesBefore.contains(Second))
      return false;
    if (!First->isSameOperationAs(Second))
      return false;
    if (const auto *Load = llvm::dyn_cast<llvm::LoadInst>(First)) {
      if (!Load->isSimple() || WritesBefore.lookup(First) != WritesBefore.lookup(Second))
        return false;
    } else if (!llvm::isa<llvm::GetElementPtrInst, llvm::CastInst, llvm::BinaryOperator>(First)) {
      return false;
    }
    for (auto [FirstOperand, SecondOperand] : llvm::zip(First->operand_values(), Second->operand_values()))
      if (!haveSameValue(*FirstOperand, *SecondOperand, DepthLeft - 1))
        return false;
    return true;
  }

  static void addTag(const MachineAccess &Access, llvm::MDNode *Tag) {
    llvm::MachineFunction &MF = *Access.Instruction->getMF();
    llvm::SmallVector<llvm::MachineMemOperand *> Operands(Access.Instruction->memoperands());
    Operands[Access.Index] = withTag(MF, Access.operand(), joinTags(tagOf(Access.operand()), Tag));
    Access.Instruction->setMemRefs(MF, Operands);
  }

  const llvm::DataLayout &Layout;
  // For each instruction of the block, how many before it may write to memory.
  llvm::DenseMap<const llvm::Instruction *, unsigned> WritesBefore;
  llvm::SmallVector<IrAccess> IrAccesses;
  llvm::SmallVector<MachineAccess> MachineAccesses;
};

// Call it once the ledger shows which marks came through selection.
inline void recoverAccesses(llvm::MachineFunction &MF, const FunctionLedger &Entries) {
  llvm::DenseMap<const llvm::BasicBlock *, llvm::SmallVector<llvm::MachineInstr *>> Selected;
  for (llvm::MachineBasicBlock &Block : MF)
    for (llvm::MachineInstr &MI : Block)
      if (!MI.memoperands_empty())
        Selected[Block.getBasicBlock()].push_back(&MI);

  unsigned Kind = MF.getFunction().getContext().getMDKindID(MarksKind);
  for (const llvm::BasicBlock &Block : MF.getFunction()) {
    std::optional<BlockRecovery> Recovery;
    for (const llvm::Instruction &I : Block) {
      llvm::MDNode *Tag = I.getMetadata(Kind);
      if (!Tag || !llvm::isa<llvm::LoadInst, llvm::StoreInst>(I))
        continue;
      if (Entries.Marks.lookup(marksIn(Tag).front()) != lost::InSelection)
        continue;
      if (!Recovery)
        Recovery.emplace(Block, Selected[&Block]);
      Recovery->recover(I, Tag);
    }
  }
}

} // namespace ldmark::detail

#endif
