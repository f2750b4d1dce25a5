# SPDX-License-Identifier: MIT
VERSION := 0.3.0

BUILD ?= build
CLANG ?= clang
PKG_CONFIG ?= pkg-config
# Ubuntu's compilers define _FORTIFY_SOURCE themselves, and so do most distributions' CPPFLAGS.
FORTIFY := $(if $(findstring _FORTIFY_SOURCE,$(CPPFLAGS)),,-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2)
CFLAGS ?= -O2 -g $(FORTIFY) -fstack-protector-strong

PACKAGES := libseccomp libsystemd libbpf libxdp yaml-0.1 libevent_core libevent_extra jansson libpcap libmnl ncursesw \
	sqlite3 hiredis libevent_openssl openssl zlib libmaxminddb libcurl yajl
# scripts/test sets WERROR. Without it, a newer compiler's warnings do not stop a build.
WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wno-unused-parameter $(if $(WERROR),-Werror)
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all

USER_FLAGS := -std=gnu11 -D_GNU_SOURCE -DHEADGATE_VERSION='"$(VERSION)"' $(WARNINGS) \
	-Iinclude -Iuser -Ibpf \
	$(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags-only-I $(PACKAGES)))
BPF_FLAGS := -std=gnu11 -O2 -g -target bpf -mcpu=v3 -fno-stack-protector $(WARNINGS) -Iinclude -Ibpf \
	-idirafter /usr/include/$(shell uname -m)-linux-gnu -fdebug-prefix-map=$(CURDIR)=.
LIBS := $(shell $(PKG_CONFIG) --libs $(PACKAGES)) -lm -pthread $(LDLIBS)

SOURCES := $(wildcard user/*/*.c user/*/*/*.c)
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)

.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all clean unit-tests

all: $(BUILD)/headgate

$(BUILD)/headgate: $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS)

# The code needs GNU C, and link-time optimization loses what the assembler embeds. These flags come
# after the user's, so that they hold.
last_flags = -std=gnu11 $(if $(findstring .incbin,$(file <$<)),-fno-lto)

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(USER_FLAGS) $(CPPFLAGS) $(CFLAGS) $(last_flags) -MMD -MP -c -o $@ $<

$(BUILD)/headgate.bpf.o: bpf/headgate.bpf.c
	@mkdir -p $(@D)
	$(CLANG) $(BPF_FLAGS) -MMD -MP -c -o $@ $<

# The same program, for libxdp's dispatcher. bpf/lib/member.h says how it differs.
$(BUILD)/member.bpf.o: bpf/headgate.bpf.c
	@mkdir -p $(@D)
	$(CLANG) $(BPF_FLAGS) -DHG_MEMBER -MMD -MP -c -o $@ $<

# The programs are embedded by the assembler, which finds them on its include path.
$(BUILD)/user/dataplane/object.o $(BUILD)/sanitized/user/dataplane/object.o: $(BUILD)/headgate.bpf.o \
	$(BUILD)/member.bpf.o
$(BUILD)/user/dataplane/object.o $(BUILD)/sanitized/user/dataplane/object.o: USER_FLAGS += -Wa,-I$(BUILD)

include scripts/packaging/install.mk

$(BUILD)/user/fleet/redis/script.o $(BUILD)/sanitized/user/fleet/redis/script.o: $(wildcard user/fleet/redis/*.lua)
$(BUILD)/user/observe/incidents/page.o $(BUILD)/sanitized/user/observe/incidents/page.o: user/observe/incidents/page.css

clean:
	rm -rf $(BUILD)

# Unit tests need no root. Each takes what it needs from an archive that is built with sanitizers.
UNIT_ARCHIVE := $(BUILD)/sanitized/libheadgate.a
UNIT_SOURCES := $(filter-out user/cli/% user/daemon/%,$(SOURCES))
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))

unit-tests: $(UNIT_TESTS)

$(UNIT_ARCHIVE): $(UNIT_SOURCES:%.c=$(BUILD)/sanitized/%.o)
	@rm -f $@
	$(AR) qcs $@ $^

# The fleet's simulations run the real Lua scripts.
$(BUILD)/tests/unit/test_fleet_%: LIBS += -llua5.1
$(BUILD)/tests/unit/test_fleet_control: LIBS += -Wl,--wrap=mirror_db_store,--wrap=log_line

# This test fakes the kernel's maps and the clock.
$(BUILD)/tests/unit/test_explain: LIBS += -Wl,--wrap=bpf_map_lookup_elem,--wrap=clock_gettime \
	-Wl,--wrap=bans_find

$(BUILD)/tests/unit/test_notifier: LIBS += -Wl,--wrap=clock_gettime

# This one plays older kernels.
$(BUILD)/tests/unit/test_requirements: LIBS += \
	-Wl,--wrap=libbpf_probe_bpf_helper,--wrap=libbpf_probe_bpf_prog_type

# tests/unit/bans_kernel.h stands in for these.
BANS_FAKES := ban_trust_map_get ban_trust_map_set ban_trust_map_reap ban_trust_map_visit \
	dataplane_ban_trust_table undo_log_create undo_log_open neighbourhood_read
$(BUILD)/tests/unit/test_bans: LIBS += $(BANS_FAKES:%=-Wl,--wrap=%)

$(BUILD)/sanitized/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(USER_FLAGS) -O1 -g $(SANITIZERS) -MMD -MP -c -o $@ $<

$(BUILD)/tests/unit/%: $(BUILD)/sanitized/tests/unit/%.o $(UNIT_ARCHIVE)
	@mkdir -p $(@D)
	$(CC) $(SANITIZERS) -o $@ $^ $(LIBS) -lcmocka

include tests/checks.mk

# A thousand hosts are too slow with sanitizers.
.PHONY: simulate-fleet
simulate-fleet: $(BUILD)/simulate_fleet
	@$<

$(BUILD)/simulate_fleet: $(BUILD)/tests/unit/simulate_fleet.o $(filter-out %/cli/main.o,$(OBJECTS))
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS) -llua5.1

# Needs root and `scripts/setup bench`. BENCH_ARGS=--help shows how to run a part.
.PHONY: bench
bench: all $(BUILD)/bench/flood $(BUILD)/bench/helpers.bpf.o
	@set -f; PATH="$$PATH:/usr/sbin" HEADGATE_BIN=$(BUILD)/headgate PYTHONPATH=tests/e2e \
		/usr/bin/python3 -B tests/bench/bench.py $(BENCH_ARGS)

$(BUILD)/bench/flood: tests/bench/flood.c
	@mkdir -p $(@D)
	$(CC) $(USER_FLAGS) $(CFLAGS) -o $@ $< -pthread

$(BUILD)/bench/helpers.bpf.o: tests/bench/helpers.bpf.c
	@mkdir -p $(@D)
	$(CLANG) $(BPF_FLAGS) -c -o $@ $<

# For scripts/lint: `make print-USER_FLAGS`.
print-%:
	@: $(info $($*))

-include $(shell find $(BUILD) -type f -name '*.d' 2>/dev/null)
