# Include this file to send every link that uses $(LDFLAGS) through ldmark.
LDMARK_SHIMS := $(shell ldmark shims)
override LDFLAGS += -B"$(LDMARK_SHIMS)"
