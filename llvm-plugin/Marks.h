// Marks instructions from an LLVM pass, so that ldmark reports their final addresses. docs/llvm.md is the manual.
//
//   ldmark::observe(Load, {"heap-load", /*Value=*/FieldOffset, /*Note=*/TypeName});
//
//   observe(Instruction, Mark)    leaves the code as it is; the few marks that cannot be followed are reported
//   observe(MachineInstr, Mark)   the same, from a machine pass
//   mark(Instruction, Mark)       always arrives, but changes the code
//   markVirtual(Call, Class)      says that a call is virtual, and changes the code

#ifndef LDMARK_LLVM_MARKS_H
#define LDMARK_LLVM_MARKS_H

#include "marks/Anchors.h"
#include "observe/Observe.h"

#endif
