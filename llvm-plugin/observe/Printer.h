// The last step: a label on each instruction that carries marks, and a record for each mark.
//
// This runs inside the asm printer, as debug information does, so no pass ever sees a label. The labels are temporary
// ones, which do not reach the symbol table.

#ifndef LDMARK_LLVM_OBSERVE_PRINTER_H
#define LDMARK_LLVM_OBSERVE_PRINTER_H

#include "Carriers.h"

#include "llvm/BinaryFormat/ELF.h"
#include "llvm/CodeGen/AsmPrinter.h"
#include "llvm/CodeGen/AsmPrinterHandler.h"
#include "llvm/MC/MCContext.h"
#include "llvm/MC/MCSectionELF.h"
#include "llvm/MC/MCStreamer.h"

namespace ldmark::detail {

class RecordPrinter : public llvm::AsmPrinterHandler {
public:
  explicit RecordPrinter(llvm::AsmPrinter &Printer) : Printer(Printer) {}

  void beginFunction(const llvm::MachineFunction *MF) override {
    Entries = nullptr;
    Ledger *Whole = Printer.getAnalysisIfAvailable<Ledger>();
    if (!Whole)
      return;
    const llvm::Function &F = MF->getFunction();
    llvm::SmallVector<llvm::MDNode *> MachineTags;
    F.getMetadata(MachineMarksKind, MachineTags);
    for (const llvm::MDNode *Tag : MachineTags)
      Whole->open(F).noteEntering(lost::InMachinePasses, Tag);

    if (!Whole->find(F) || !canLabel(F.getContext()))
      return;
    Entries = Whole->find(F);
    FunctionStart = newLabel();
  }

  void beginInstruction(const llvm::MachineInstr *MI) override {
    if (!Entries || MI->isMetaInstruction() || MI->isBundle())
      return;
    llvm::MDNode *Tag = joinTags(carriedTag(*MI, *Entries), asTag(MI->getHeapAllocMarker()));
    if (!Tag)
      return;
    llvm::MCSymbol *Label = newLabel();
    for (const llvm::MDNode *MarkNode : marksIn(Tag))
      Labels[MarkNode].push_back(Label);
  }

  void endFunction(const llvm::MachineFunction *MF) override {
    if (!Entries)
      return;
    llvm::MCSection *Section = sectionFor(*MF);
    for (auto [MarkNode, LastStage] : Entries->Marks) {
      auto Arrivals = Labels.find(MarkNode);
      if (Arrivals == Labels.end()) {
        // With the function as its place, the record shares the function's fate in the link.
        Pending.push_back({Section, MarkNode, Kind::Lost, FunctionStart, LastStage});
        continue;
      }
      for (const llvm::MCSymbol *Label : Arrivals->second)
        Pending.push_back({Section, MarkNode, Kind::Instruction, Label, ""});
    }

    Labels.clear();
    Entries = nullptr;
    Printer.getAnalysisIfAvailable<Ledger>()->close(MF->getFunction());
  }

  // Leaving the code's section between functions would add mapping symbols, so the records come last.
  void endModule() override {
    for (const PendingRecord &Next : Pending) {
      Printer.OutStreamer->switchSection(Next.Section);
      write(recordOf(*Next.MarkNode), Next.RecordKind, Next.Place, Next.Operand);
    }
    Pending.clear();
  }

private:
  struct PendingRecord {
    llvm::MCSection *Section;
    const llvm::MDNode *MarkNode;
    Kind RecordKind;
    const llvm::MCSymbol *Place;
    llvm::StringRef Operand;
  };

  bool canLabel(llvm::LLVMContext &Context) {
    const char *Obstacle = nullptr;
    if (Printer.OutContext.getObjectFileType() != llvm::MCContext::IsELF)
      Obstacle = "ldmark: only code for ELF can be observed";
    else if (Printer.OutStreamer->getAllowAutoPadding())
      Obstacle = "ldmark: cannot observe code whose branches the assembler aligns, since it pads between a label and "
                 "its instruction";
    if (Obstacle && !HasRefused) {
      Context.emitError(Obstacle);
      HasRefused = true;
    }
    return !Obstacle;
  }

  llvm::MCSymbol *newLabel() {
    llvm::MCSymbol *Label = Printer.OutContext.createTempSymbol();
    Printer.OutStreamer->emitLabel(Label);
    return Label;
  }

  // The records join the function's COMDAT group, if it has one, so that they go when it does.
  llvm::MCSection *sectionFor(const llvm::MachineFunction &MF) {
    const auto &Code = static_cast<const llvm::MCSectionELF &>(*MF.getSection());
    unsigned Flags = llvm::ELF::SHF_EXCLUDE | (Code.getGroup() ? llvm::ELF::SHF_GROUP : 0u);
    return Printer.OutContext.getELFSection(".ldmark", llvm::ELF::SHT_PROGBITS, Flags, /*EntrySize=*/0, Code.getGroup(),
                                            Code.isComdat(), llvm::MCSection::NonUniqueID, /*LinkedToSym=*/nullptr);
  }

  void write(const Record &R, Kind K, const llvm::MCSymbol *Place, llvm::StringRef Operand) {
    llvm::MCStreamer &Out = *Printer.OutStreamer;
    uint64_t Value = R.Contents.Value.value_or(0);
    Out.emitValueToAlignment(llvm::Align(8));
    Out.emitInt8(RecordVersion);
    Out.emitInt8(uint8_t(K));
    Out.emitInt8(R.flags());
    Out.emitInt8(0);
    Out.emitInt32(R.Id);
    Out.emitInt32(uint32_t(Value));
    Out.emitInt32(Value >> 32);
    Out.emitSymbolValue(Place, Printer.getPointerSize());
    Out.emitValueToAlignment(llvm::Align(8));
    Out.emitInt32(R.Line);
    for (llvm::StringRef Text : {R.Contents.Name, R.Contents.Note, R.File, Operand}) {
      Out.emitBytes(upToZero(Text));
      Out.emitInt8(0);
    }
  }

  llvm::AsmPrinter &Printer;
  bool HasRefused = false;
  std::vector<PendingRecord> Pending;

  // Of the function being printed. `Entries` is null if it has no marks.
  FunctionLedger *Entries = nullptr;
  llvm::MCSymbol *FunctionStart = nullptr;
  llvm::DenseMap<const llvm::MDNode *, llvm::SmallVector<llvm::MCSymbol *, 1>> Labels;
};

} // namespace ldmark::detail

#endif
