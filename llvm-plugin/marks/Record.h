// A mark, and the record that carries it in an object file. docs/formats.md specifies the record.

#ifndef LDMARK_LLVM_MARKS_RECORD_H
#define LDMARK_LLVM_MARKS_RECORD_H

#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/DebugInfoMetadata.h"
#include "llvm/IR/Instruction.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/xxhash.h"

#include <optional>
#include <string>

namespace ldmark {

// What the map will say beside the address. A text ends at its first zero byte.
struct Mark {
  llvm::StringRef Name;
  std::optional<uint64_t> Value = std::nullopt;
  llvm::StringRef Note = "";
};

namespace detail {

constexpr uint8_t RecordVersion = 1;

enum class Kind : uint8_t {
  Point = 1,
  Instruction = 2,
  OpenLoad = 5,
  OpenStore = 6,
  Close = 7,
  VirtualCall = 8,
  Declaration = 10,
  Lost = 11,
};

// What all the records of one mark have in common.
struct Record {
  Mark Contents;
  uint32_t Id = 0;
  llvm::StringRef File = "";
  uint32_t Line = 0;
  bool IsUnoptimised = false;

  uint8_t flags() const {
    constexpr uint8_t HasValue = 2;
    constexpr uint8_t Unoptimised = 8;
    return (Contents.Value ? HasValue : 0) | (IsUnoptimised ? Unoptimised : 0);
  }

  void setSource(const llvm::DILocation *Source) {
    if (Source) {
      File = Source->getFilename();
      Line = Source->getLine();
    }
  }
};

inline Record recordFor(const llvm::Instruction &Marked, const Mark &Contents) {
  // Each mark's declaration makes the module's assembly longer, so its length counts marks across all passes. The hash
  // keeps modules apart when LTO merges them.
  const llvm::Module &M = *Marked.getModule();
  Record Result = {Contents, uint32_t(llvm::xxh3_64bits(M.getSourceFileName()) + M.getModuleInlineAsm().size())};
  Result.setSource(Marked.getDebugLoc().get());
  return Result;
}

inline llvm::StringRef upToZero(llvm::StringRef Text) { return Text.split('\0').first; }

// Octal escapes hide everything that the assembler or an inline asm template would interpret.
inline std::string quote(llvm::StringRef Text) {
  std::string Quoted = "\"";
  for (unsigned char C : upToZero(Text)) {
    if (llvm::isAlnum(C))
      Quoted += C;
    else
      Quoted += {'\\', char('0' + (C >> 6)), char('0' + (C >> 3 & 7)), char('0' + (C & 7))};
  }
  return Quoted + '"';
}

inline std::string endOfRecord(llvm::StringRef Operand) { return ("\"" + Operand + "\"\n.popsection").str(); }

// `Place` is a label, or "0" for none. `Operand` is written as it is, so that a template can fill it in.
inline std::string assemblyFor(const Record &R, Kind K, llvm::StringRef Place, llvm::StringRef Operand) {
  uint64_t Value = R.Contents.Value.value_or(0);
  return llvm::formatv(".pushsection .ldmark,\"e?\",\"progbits\"\n.balign 8\n"
                       ".byte {0},{1},{2},0\n.long {3},{4},{5}\n.dc.a {6}\n.balign 8\n"
                       ".long {7}\n.asciz {8},{9},{10},{11}",
                       int(RecordVersion), int(K), int(R.flags()), R.Id, uint32_t(Value), Value >> 32, Place, R.Line,
                       quote(R.Contents.Name), quote(R.Contents.Note), quote(R.File), endOfRecord(Operand));
}

} // namespace detail
} // namespace ldmark

#endif
