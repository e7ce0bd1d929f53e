// The sequences of heap/model_test.cpp, with each choice made by the fuzzer.
#include "tests/alloc/support/model.h"
#include "tests/fuzz/input.h"

using namespace epochalloc;
using namespace epochalloc::test;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Input input(data, size);
  Model model([&](size_t limit) { return input.choose(limit); }, kPageBytes << 2 * input.choose(3));
  while (!input.empty() && !testing::Test::HasFailure()) model.step();
  if (!testing::Test::HasFailure()) model.finish();
  require(!testing::Test::HasFailure(), "the heap matches its model");
  return 0;
}
