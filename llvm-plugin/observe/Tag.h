// Marks as metadata. A tag is the list of the marks on one instruction:
//
//   %x = load i32, ptr %p, !ldmark.marks !0
//   !0 = !{!"ldmark", !1}
//   !1 = distinct !{!"name", !"note", !"file.c", i32 LINE, i32 ID, i64 VALUE}

#ifndef LDMARK_LLVM_OBSERVE_TAG_H
#define LDMARK_LLVM_OBSERVE_TAG_H

#include "../marks/Record.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/Metadata.h"

namespace ldmark::detail {

constexpr llvm::StringLiteral TagSignature = "ldmark";
// On an instruction, its tag.
constexpr llvm::StringLiteral MarksKind = "ldmark.marks";
// On a function, the tag of each mark that a machine pass has made in it.
constexpr llvm::StringLiteral MachineMarksKind = "ldmark.machine_marks";

// Where a mark was lost, as the operand of its record.
namespace lost {
constexpr llvm::StringLiteral InOptimiser = "optimiser";
constexpr llvm::StringLiteral InLinkWithoutPlugin = "lto";
constexpr llvm::StringLiteral InCodeGeneratorWithoutPlugin = "codegen";
constexpr llvm::StringLiteral InPreparation = "preparation";
constexpr llvm::StringLiteral InSelection = "selection";
constexpr llvm::StringLiteral InLibraryCall = "library";
constexpr llvm::StringLiteral InMachinePasses = "machine";
} // namespace lost

inline llvm::Metadata *integerNode(llvm::LLVMContext &Context, unsigned Bits, uint64_t Number) {
  return llvm::ConstantAsMetadata::get(llvm::ConstantInt::get(llvm::Type::getIntNTy(Context, Bits), Number));
}

// A tag that holds one new mark.
inline llvm::MDNode *tagFor(llvm::LLVMContext &Context, const Record &R) {
  llvm::Metadata *Fields[] = {llvm::MDString::get(Context, R.Contents.Name),
                              llvm::MDString::get(Context, R.Contents.Note),
                              llvm::MDString::get(Context, R.File),
                              integerNode(Context, 32, R.Line),
                              integerNode(Context, 32, R.Id),
                              R.Contents.Value ? integerNode(Context, 64, *R.Contents.Value) : nullptr};
  llvm::MDNode *MarkNode = llvm::MDNode::getDistinct(Context, Fields);
  return llvm::MDNode::get(Context, {llvm::MDString::get(Context, TagSignature), MarkNode});
}

inline llvm::StringRef stringField(const llvm::MDNode &MarkNode, unsigned Index) {
  return llvm::cast<llvm::MDString>(MarkNode.getOperand(Index))->getString();
}

inline uint64_t integerField(const llvm::MDNode &MarkNode, unsigned Index) {
  return llvm::mdconst::extract<llvm::ConstantInt>(MarkNode.getOperand(Index))->getZExtValue();
}

inline Record recordOf(const llvm::MDNode &MarkNode) {
  Record R;
  R.Contents.Name = stringField(MarkNode, 0);
  R.Contents.Note = stringField(MarkNode, 1);
  R.File = stringField(MarkNode, 2);
  R.Line = integerField(MarkNode, 3);
  R.Id = integerField(MarkNode, 4);
  if (MarkNode.getOperand(5))
    R.Contents.Value = integerField(MarkNode, 5);
  return R;
}

// The node if it is a tag, and otherwise null.
inline llvm::MDNode *asTag(llvm::Metadata *Node) {
  auto *List = llvm::dyn_cast_or_null<llvm::MDTuple>(Node);
  if (!List || List->getNumOperands() == 0 || !List->getOperand(0).equalsStr(TagSignature))
    return nullptr;
  return List;
}

// The marks of a tag, which may be null.
inline llvm::SmallVector<const llvm::MDNode *, 2> marksIn(const llvm::MDNode *Tag) {
  llvm::SmallVector<const llvm::MDNode *, 2> Marks;
  if (Tag)
    for (const llvm::MDOperand &MarkNode : Tag->operands().drop_front())
      Marks.push_back(llvm::cast<llvm::MDNode>(MarkNode));
  return Marks;
}

// A tag with the marks of both. Either may be null.
inline llvm::MDNode *joinTags(llvm::MDNode *First, llvm::MDNode *Second) {
  return llvm::MDNode::concatenate(First, Second);
}

// Whether a tag, which may be null, has a mark that says the same.
inline bool hasMark(const llvm::MDNode *Tag, const Mark &Contents) {
  return llvm::any_of(marksIn(Tag), [&](const llvm::MDNode *MarkNode) {
    Mark Other = recordOf(*MarkNode).Contents;
    return Other.Name == Contents.Name && Other.Value == Contents.Value && Other.Note == Contents.Note;
  });
}

inline void addMarks(llvm::Instruction &I, llvm::MDNode *Tag) {
  I.setMetadata(MarksKind, joinTags(I.getMetadata(MarksKind), Tag));
}

// `!tbaa.struct` lists fields as (offset, size, type). A field of size 0 says nothing, and its type can be a tag.
inline llvm::MDNode *asTbaaStruct(llvm::MDNode *Tag) {
  llvm::Metadata *Zero = integerNode(Tag->getContext(), 64, 0);
  return llvm::MDNode::get(Tag->getContext(), {Zero, Zero, Tag});
}

inline llvm::MDNode *tagInTbaaStruct(const llvm::MDNode *Fields) {
  if (!Fields || Fields->getNumOperands() != 3)
    return nullptr;
  return asTag(Fields->getOperand(2));
}

} // namespace ldmark::detail

#endif
