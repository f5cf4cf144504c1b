# `make` builds ldmark, links first.c through it, shows the map and runs the program. Every other example is a target:
#
#   return-addresses          every return address of a C++ program
#   virtual-return-addresses  only those of virtual calls (needs clang 22 and llvm-22-dev)
#   blocks                    each basic block's size and number of fixups
#   trampoline                a block that is copied at run time, and still reaches a block that stays
#   relocate                  a function that is copied far away, and runs after its original no longer can
#   return-check              a return-address check over a program and a shared library
#   return-hook               a program whose every return is checked, and stopped when one is overwritten (x86-64 gcc)
#   tagged-loads              AArch64 loads tagged by your own pass, in an unchanged program (those two, and a cross gcc)
#
# For another CPU: make trampoline CC=aarch64-linux-gnu-gcc RUN='qemu-aarch64 -L /usr/aarch64-linux-gnu'

# Where the results go.
OUT ?= build
# A folder that holds ldmark's programs. Unset, they are built from this checkout.
BIN ?=
# PIE=no links programs at a fixed address.
PIE ?= yes
# What runs the programs, such as an emulator.
RUN ?=
CLANG ?= clang-22
LLVM_CONFIG ?= llvm-config-22
CFLAGS ?= -O2 -Wall -Wextra

LDMARK = $(or $(BIN),../target/release)/ldmark
FLAGS = $(CFLAGS) -I../include $(if $(filter no,$(PIE)),-fno-pie -no-pie,-fpie -pie)
BUILD_PASS = $(MAKE) -C ../llvm-plugin LLVM_CONFIG=$(LLVM_CONFIG)
BUILD_PACKET = $(CLANG) --target=aarch64-linux-gnu $(FLAGS) -g -s -Wl,--build-id=none tagged-loads/packet.c

.PHONY: first return-addresses virtual-return-addresses blocks trampoline relocate return-check return-hook tagged-loads setup

first: setup
	$(LDMARK) run -- $(CC) $(FLAGS) -ffunction-sections -Wl,--gc-sections first.c -o $(OUT)/first
	$(LDMARK) show $(OUT)/first
	$(RUN) $(OUT)/first

return-addresses: setup
	$(LDMARK) run --emit=calls --embed --table=full -- $(CXX) $(FLAGS) shapes.cc -o $(OUT)/shapes
	$(RUN) $(OUT)/shapes all

virtual-return-addresses: setup
	$(BUILD_PASS) OUT=$(abspath $(OUT))/ldmark-pass.so
	LDMARK_PASS=virtual-calls $(LDMARK) run --emit=calls --embed --table=full -- $(CLANG) --driver-mode=g++ $(FLAGS) \
	    $$($(LDMARK) pass-flags $(OUT)/ldmark-pass.so) shapes.cc -o $(OUT)/shapes
	$(RUN) $(OUT)/shapes virtual

blocks: setup
	$(LDMARK) run --emit=blocks --embed --table=full -- $(CC) $(FLAGS) blocks.c -o $(OUT)/blocks
	$(LDMARK) blocks $(OUT)/blocks --function collatz
	$(RUN) $(OUT)/blocks

trampoline: setup
	$(LDMARK) run --emit=fixups --embed -- $(CC) $(FLAGS) trampoline.c -o $(OUT)/trampoline
	$(RUN) $(OUT)/trampoline

relocate: setup
	$(LDMARK) run --emit=fixups --embed -- $(CC) $(CFLAGS) -I../include -fpie -pie relocate.c \
	    -Wl,--section-start=travelling=0x1000000 -o $(OUT)/relocate
	$(RUN) $(OUT)/relocate

return-check: setup
	$(LDMARK) run --emit=calls --embed -- $(CC) $(CFLAGS) -fPIC -shared return-check/library.c -o $(OUT)/libtwice.so
	$(LDMARK) run --emit=calls --embed -- $(CC) $(FLAGS) return-check/program.c -o $(OUT)/return-check \
	    -L$(OUT) -ltwice -Wl,-rpath,'$$ORIGIN'
	$(RUN) $(OUT)/return-check

return-hook: setup
	$(CC) $(FLAGS) -pg -mfentry -minstrument-return=call -c return-hook/commonest.c -o $(OUT)/commonest.o
	$(CC) $(FLAGS) -mgeneral-regs-only -c return-hook/hook.c -o $(OUT)/hook.o
	$(LDMARK) run --emit=returns --embed -- $(CC) $(FLAGS) -s $(OUT)/commonest.o $(OUT)/hook.o -o $(OUT)/commonest
	$(OUT)/commonest <../LICENSE
	! $(OUT)/commonest overwrite <../LICENSE 2>&1

tagged-loads: setup
	$(BUILD_PASS) SOURCE='$(CURDIR)/tagged-loads/TagFields.cpp' OUT=$(abspath $(OUT))/tag-fields.so
	$(LDMARK) run -- $(BUILD_PACKET) -fpass-plugin=$(OUT)/tag-fields.so -o $(OUT)/packet
	$(LDMARK) show $(OUT)/packet
	$(BUILD_PACKET) -o $(OUT)/packet-plain
	cmp $(OUT)/packet $(OUT)/packet-plain
	@echo 'The program is the same, byte for byte, as one built without the pass.'

setup:
	$(if $(BIN),,cd .. && cargo build --release --target-dir target)
	@mkdir -p $(OUT)
