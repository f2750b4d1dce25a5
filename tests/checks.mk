# SPDX-License-Identifier: MIT
# The checks that need another kernel or another build. docs/dev/development.md describes them.
PYTEST := /usr/bin/python3 -B -m pytest -q

.PHONY: test-vm test-vm-quick test-vm-floods test-vm-tunnels test-vm-libxdp test-arm64
.PHONY: verify test-compilers test-clangs test-drivers test-hiredis build-sanitized build-newest-clang
.PHONY: test-sanitized test-sanitized-daemon fuzzers fuzz soak test-slow released

KERNELS := 6.1 6.12

# Emulation is slow, so CI runs only these. The package is tried on one kernel.
VM_TESTS := test_every_feature.py test_packets.py::test_live
test-vm-quick-6.1 test-vm-6.1: VM_TESTS += test_reject.py::test_replies_are_right_to_the_byte \
	test_spare_and_auto_ban.py::test_only_a_live_connection_is_established \
	vm/test_devices.py::test_a_virtio_nic_is_limited_natively_across_a_crash \
	vm/test_libxdp.py::test_it_joins_first_and_stays_when_others_come_and_go
test-vm-quick-6.12 test-vm-6.12: VM_TESTS += vm/test_service.py \
	vm/test_libxdp.py::test_an_interface_may_be_listed_by_an_alternative_name
test-vm-quick-6.12 test-vm-6.12: deb

test-vm-6.1: VM_TESTS += vm/test_devices.py test_packets.py::test_replayed \
	test_traffic.py::test_jumbo_frames_are_charged_at_full_length \
	test_monitor.py::test_each_refusal_gets_a_line \
	test_syncookie.py::test_what_cannot_be_answered_passes_the_second_time \
	test_redirect.py::test_frames_arrive_unchanged \
	test_respond.py::test_answers_429_in_place_of_the_gateway
test-vm-6.12: VM_TESTS += vm/test_devices.py vm/test_clock.py

run_vm_tests = scripts/vm $* env HEADGATE_BIN=$(BUILD)/headgate \
	HEADGATE_BUILDS=$(BUILD)/clang-$(NEWEST_CLANG)/headgate $(PYTEST) $(VM_TESTS:%=tests/e2e/%)

test-vm: $(KERNELS:%=test-vm-%)
test-vm-%: all
	@$(run_vm_tests)

test-vm-quick: $(KERNELS:%=test-vm-quick-%)
test-vm-quick-%: all
	@$(run_vm_tests)

NAT_TESTS := $(addprefix test_connections.py::test_,tcp_is_spared_from_the_last_ack_of_its_handshake \
	own_queries_are_answered_and_reflections_dropped a_connection_that_is_older_than_headgate_counts \
	it_outlasts_an_upgrade_a_restart_and_the_daemon)

test-vm-floods: $(KERNELS:%=test-vm-floods-%)
test-vm-floods-%: all
	@HEADGATE_VM_NAT=1 scripts/vm $* env HEADGATE_BIN=$(BUILD)/headgate $(PYTEST) \
		$(patsubst %,tests/e2e/test_%.py,forged_floods syncookie) tests/e2e/vm/test_replies.py \
		 $(NAT_TESTS:%=tests/e2e/%)

test-vm-tunnels: $(KERNELS:%=test-vm-tunnels-%)
test-vm-tunnels-%: all
	@HEADGATE_VM_TUNNELS=1 scripts/vm $* env HEADGATE_BIN=$(BUILD)/headgate $(PYTEST) \
		tests/e2e/vm/test_tunnel_devices.py

test-vm-libxdp: $(KERNELS:%=test-vm-libxdp-%)
test-vm-libxdp-%: deb
	@scripts/vm $* env HEADGATE_BIN=$(BUILD)/headgate $(PYTEST) tests/e2e/vm/test_libxdp.py \
		tests/e2e/test_check_host.py::test_libxdp_is_called_ready_only_where_run_can_join_a_dispatcher

ARM64_TESTS := test_packets.py test_limits.py test_attachment.py test_every_feature.py \
	vm/test_devices.py

test-arm64:
	@scripts/cross-arm64 -n 2 $(ARM64_TESTS:%=tests/e2e/%)

verify: $(KERNELS:%=verify-%)
verify-%: all
	@scripts/stack-depth $(BUILD)/headgate.bpf.o
	@scripts/stack-depth $(BUILD)/member.bpf.o
	@scripts/vm $* env HEADGATE_BIN=$(BUILD)/headgate HEADGATE_DEBUG=1 \
		$(PYTEST) -rP tests/e2e/test_every_feature.py

# Each clang lays out the BPF program in its own way, and the oldest verifier is the strictest.
CLANGS := 14 15 16 17 18 19 20 21 22
NEWEST_CLANG := $(lastword $(CLANGS))

$(BUILD)/clang-%/headgate: all
	@$(MAKE) BUILD=$(@D) CLANG="$$(scripts/find-clang $*)" WERROR= $(@D)/user/dataplane/object.o
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $(@D)/user/dataplane/object.o \
		$(filter-out %/dataplane/object.o,$(OBJECTS)) $(LIBS)

test-compilers:
	@$(MAKE) test-clangs CLANGS="$$(for n in $(CLANGS); do scripts/find-clang $$n >&2 && echo $$n; done | xargs)"

test-clangs: $(CLANGS:%=$(BUILD)/clang-%/headgate)
	@for program in $^; do \
		echo $$program; \
		HEADGATE_BIN=$$program $(PYTEST) tests/e2e/test_packets.py tests/e2e/test_every_feature.py || exit; \
	done
	@scripts/vm 6.1 env HEADGATE_BUILDS="$^" $(PYTEST) -rP tests/e2e/vm/test_compilers.py

# The main build is by the oldest clang, and CI loads the newest's beside it.
build-newest-clang: $(BUILD)/clang-$(NEWEST_CLANG)/headgate
test-vm-quick-6.1 test-vm-6.1: build-newest-clang
test-vm-quick-6.1 test-vm-6.1: VM_TESTS += vm/test_compilers.py

DRIVERS := igb vmxnet3
DRIVER_TESTS := vm/test_drivers.py test_reject.py::test_real_clients_fail_at_once \
	test_syncookie.py::test_a_first_syn_gets_what_the_kernel_gives_with_the_daemon_dead \
	test_respond.py::test_answers_429_in_place_of_the_gateway \
	test_spare_and_auto_ban.py::test_only_a_live_connection_is_established \
	test_compatibility.py::test_a_pause_and_a_pending_revert_outlast_an_upgrade

# vmxnet3 has no XDP in Linux 6.1.
test-drivers: all released
	@for driver in $(DRIVERS); do \
		HEADGATE_VM_NIC=$$driver HEADGATE_VM_DEADLINE_S=2400 scripts/vm 6.12 \
			env HEADGATE_BIN=$(BUILD)/headgate $(PYTEST) $(DRIVER_TESTS:%=tests/e2e/%) || exit; \
	done

HIREDIS := $(abspath $(BUILD))/hiredis
HIREDIS_TESTS := tests/e2e/test_fleet_connection.py

$(HIREDIS)/lib/pkgconfig/hiredis.pc:
	micromamba create -q -y -p $(HIREDIS) -c conda-forge --no-deps 'libhiredis>=1'

test-hiredis: $(HIREDIS)/lib/pkgconfig/hiredis.pc
	@PKG_CONFIG_PATH=$(<D) $(MAKE) BUILD=$(BUILD)/hiredis-1 LDFLAGS=-Wl,-rpath,$(HIREDIS)/lib
	@HEADGATE_BIN=$(BUILD)/hiredis-1/headgate $(PYTEST) $(HIREDIS_TESTS)

# With gcc, UBSan would not write its reports where the tests look for them.
sanitized = BUILD=$(BUILD)/$(1) CC=$(CLANG) CFLAGS='-O1 -g $(SANITIZERS) $(2)'
SANITIZED_TESTS := tests/e2e

# The part that CI has time for.
test-sanitized-daemon: SANITIZED_TESTS := $(patsubst %,tests/e2e/test_%.py, api every_feature \
	fleet_control monitor upgrade)

build-sanitized:
	@$(MAKE) $(call sanitized,asan)

test-sanitized test-sanitized-daemon: released build-sanitized
	@HEADGATE_BIN=$(BUILD)/asan/headgate $(PYTEST) --sanitized -n 2 $(SANITIZED_TESTS)

FUZZERS := $(patsubst tests/fuzz/%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_S := 60

fuzzers:
	@$(MAKE) $(call sanitized,fuzz,-fsanitize=fuzzer-no-link) $(FUZZERS:%=$(BUILD)/fuzz/%)

$(BUILD)/fuzz_%: $(BUILD)/tests/fuzz/fuzz_%.o $(filter-out %/cli/main.o,$(OBJECTS))
	$(CC) $(CFLAGS) $(LDFLAGS) -fsanitize=fuzzer -o $@ $^ $(LIBS)

$(BUILD)/fuzz_redis: LDFLAGS += -Wl,--wrap=dial_start,--wrap=resolve_start,--wrap=resolve_cancel

fuzz: fuzzers
	@$(PYTEST) --fuzz-seconds=$(FUZZ_S) -n 2 tests/e2e/test_fuzz.py

SOAK_S := 600

soak: all
	@HEADGATE_BIN=$(BUILD)/headgate $(PYTEST) --soak-seconds=$(SOAK_S) tests/e2e/test_soak.py

.PHONY: test-scenarios
test-scenarios: all
	@HEADGATE_BIN=$(BUILD)/headgate tests/scenarios/run

test-slow: all released simulate-fleet
	@HEADGATE_BIN=$(BUILD)/headgate $(PYTEST) --slow tests/e2e

# The compatibility tests upgrade from each release, which is built from the git history.
COMMIT_0.1.0 := f37bbc19853935e916d88f82413b4a7b8b5abc59
COMMIT_0.2.0 := 2ee30ac34aa89d3af6d2655bb43bf373e2b7ff3c

released: build/0.1.0/build/headgate build/0.2.0/build/headgate

build/0.%/build/headgate:
	@mkdir -p build/0.$*
	git archive --output build/0.$*/source.tar $(COMMIT_0.$*)
	tar -x -f build/0.$*/source.tar -C build/0.$*
	$(MAKE) -C build/0.$* BUILD=build
