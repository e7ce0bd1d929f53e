# The core under sanitizers. The top Makefile includes this; see docs/reliability.md.

.PHONY: test-sanitizers test-asan test-tsan

# $(call build_core_tests,FOLDER,FLAGS)
define build_core_tests
cmake -S . -B build/$(1) -G Ninja -DEPOCHALLOC_BUILD_TESTS=ON -DCMAKE_BUILD_TYPE=None \
  -DCMAKE_CXX_FLAGS='-O1 -g1 $(2)' -DCMAKE_C_FLAGS='-O1 -g1 $(2)' --log-level=WARNING
cmake --build build/$(1) -j $(JOBS) --target heap_test process_test
endef

address_flags := -fsanitize=address,undefined -fno-sanitize-recover=all
# The other tests of the process limit it, count its threads or filter its calls, and a sanitizer's
# own runtime upsets that.
sanitized_process_tests := CApi.*:CppApi.*:Labels.*:Epochs.*:Threads.*:Fork.*:Checking.*

test-sanitizers: test-asan test-tsan

# Sanitizers may fail to start under address randomisation, which setarch turns off.
test-asan: $(stamps)/dev
	$(call build_core_tests,asan,$(address_flags))
	setarch -R build/asan/tests/alloc/heap_test --gtest_brief=1
	setarch -R build/asan/tests/alloc/process_test --gtest_brief=1 \
	  --gtest_filter='$(sanitized_process_tests)'

test-tsan: export TSAN_OPTIONS := halt_on_error=1 die_after_fork=0
test-tsan: $(stamps)/dev
	$(call build_core_tests,tsan,-fsanitize=thread -Wno-tsan)
	setarch -R build/tsan/tests/alloc/heap_test --gtest_brief=1 --gtest_filter='Racing.*:Fork.*'
	setarch -R build/tsan/tests/alloc/process_test --gtest_brief=1 \
	  --gtest_filter='$(sanitized_process_tests)'
