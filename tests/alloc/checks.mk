# The core under sanitizers. The top Makefile includes this; see CONTRIBUTING.md.

.PHONY: test-sanitizers test-asan test-tsan

# $(call build_core_tests,FOLDER,FLAGS)
define build_core_tests
cmake -S . -B build/$(1) -G Ninja -DEPOCHALLOC_BUILD_TESTS=ON -DCMAKE_BUILD_TYPE=None -DEPOCHALLOC_ASSERTIONS=ON \
  $(unity) -DCMAKE_CXX_FLAGS='-O1 -g1 $(2)' -DCMAKE_C_FLAGS='-O1 -g1 $(2)' --log-level=WARNING
cmake --build build/$(1) -j $(JOBS) --target heap_test process_test
endef

address_flags := -fsanitize=address,undefined -fno-sanitize-recover=all
# The other tests of the process limit it, count its threads or filter its calls, and a sanitizer's
# own runtime upsets that.
sanitized_process_tests := CApi.*:CppApi.*:Labels.*:Epochs.*:Threads.*:Fork.*:Checking.*

# Sanitizers may fail to start under address randomisation. Some containers forbid turning it off.
fixed_addresses = $(shell setarch -R true 2>/dev/null && echo setarch -R)

test-sanitizers: test-asan test-tsan

test-asan: $(stamps)/dev
	$(call build_core_tests,asan,$(address_flags))
	$(fixed_addresses) build/asan/tests/alloc/heap_test --gtest_brief=1
	$(fixed_addresses) build/asan/tests/alloc/process_test --gtest_brief=1 \
	  --gtest_filter='$(sanitized_process_tests)'

test-tsan: export TSAN_OPTIONS := halt_on_error=1 die_after_fork=0
test-tsan: $(stamps)/dev
	$(call build_core_tests,tsan,-fsanitize=thread -Wno-tsan)
	$(fixed_addresses) build/tsan/tests/alloc/heap_test --gtest_brief=1 --gtest_filter='Racing.*:Fork.*'
	$(fixed_addresses) build/tsan/tests/alloc/process_test --gtest_brief=1 \
	  --gtest_filter='$(sanitized_process_tests)'
