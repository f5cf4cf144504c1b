# Builds the pass plugin for the clang that goes with LLVM_CONFIG:
#
#   make LLVM_CONFIG=llvm-config-22 OUT=/path/to/ldmark-pass.so
#
# SOURCE names a pass of your own to build instead. It can include "Marks.h".

LLVM_CONFIG ?= llvm-config
OUT ?= ldmark-pass.so
SOURCE ?= Plugin.cpp
CXXFLAGS ?= -O1 -Wall -Wextra

# As system headers, LLVM's raise no warnings. No library is linked: the plugin uses the LLVM inside clang.
LLVM_FLAGS = $(patsubst -I%,-isystem %,$(shell $(LLVM_CONFIG) --cxxflags))

# Always built, since a plugin for one LLVM looks up to date to a build for another.
.PHONY: plugin
plugin:
	$(CXX) $(LLVM_FLAGS) $(CXXFLAGS) -I. -fPIC -shared '$(SOURCE)' -o '$(OUT)'
