# The heap under sanitizers. The top Makefile includes this; see docs/reliability.md.

.PHONY: test-sanitizers

# $(call build_heap_test,FOLDER,FLAGS)
define build_heap_test
cmake -S . -B build/$(1) -G Ninja -DEPOCHALLOC_BUILD_TESTS=ON -DCMAKE_BUILD_TYPE=None \
  -DCMAKE_CXX_FLAGS='-O1 -g1 $(2)' -DCMAKE_C_FLAGS='-O1 -g1 $(2)' --log-level=WARNING
cmake --build build/$(1) -j $(JOBS) --target heap_test
endef

address_flags := -fsanitize=address,undefined -fno-sanitize-recover=all

# GCC's thread sanitizer may fail to start under address randomisation, which setarch turns off.
test-sanitizers: $(stamps)/dev
	$(call build_heap_test,asan,$(address_flags))
	build/asan/tests/alloc/heap_test --gtest_brief=1
	$(call build_heap_test,tsan,-fsanitize=thread)
	TSAN_OPTIONS='halt_on_error=1 die_after_fork=0' setarch -R \
	  build/tsan/tests/alloc/heap_test --gtest_brief=1 --gtest_filter='Racing.*:Fork.*'
