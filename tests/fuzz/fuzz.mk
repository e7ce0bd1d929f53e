# Coverage-guided fuzzing. The top Makefile includes this; see CONTRIBUTING.md.

.PHONY: fuzz test-fuzz-quick fuzzers

FUZZ_SECONDS ?= 300
fuzz_flags := -O1 -g1 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all
fuzz_names := operations published settings

fuzzers:
	.ci/install-system-packages demo test
	CC=clang CXX=clang++ cmake -S . -B build/fuzz -G Ninja -DEPOCHALLOC_BUILD_TESTS=ON $(unity) \
	  -DEPOCHALLOC_ASSERTIONS=ON -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS='$(fuzz_flags)' --log-level=WARNING
	cmake --build build/fuzz -j $(JOBS) --target $(fuzz_names:%=%_fuzzer)

# $(call run_fuzzer,NAME,COMMAND). The corpus, and any input that fails, stay in build/fuzz.
define run_fuzzer
mkdir -p build/fuzz/corpus/$(1)
$(2) -verbosity=0 -print_funcs=0 -print_final_stats=1 -timeout=120 -max_total_time=$(FUZZ_SECONDS) \
  $(fuzz_seed) -artifact_prefix=build/fuzz/$(1)- build/fuzz/corpus/$(1)
endef

native_fuzzer = $(fixed_addresses) build/fuzz/tests/fuzz/$(1)_fuzzer

test-fuzz-quick: FUZZ_SECONDS = 5
test-fuzz-quick: fuzz_seed = -seed=1
fuzz test-fuzz-quick: fuzzers $(stamps)/fuzz $(stamps)/package
	$(call run_fuzzer,operations,$(call native_fuzzer,operations) -len_control=0 -max_len=2048)
	$(call run_fuzzer,published,$(call native_fuzzer,published) -len_control=0 -max_len=512)
	$(call run_fuzzer,settings,$(call native_fuzzer,settings) -max_len=600 -dict=tests/fuzz/settings.dict)
	$(call run_fuzzer,snapshot,$(python) -m tests.fuzz.snapshot_fuzzer -len_control=0 -max_len=200)
