# Sampling and the rules, over blocks and records that the tests make up.
add_executable(diagnosis_test
  ../sampling/sampling_test.cpp findings_test.cpp snapshot_test.cpp verdict_test.cpp
  $<TARGET_OBJECTS:epochalloc_judging> $<TARGET_OBJECTS:epochalloc_recording>
  $<TARGET_OBJECTS:epochalloc_host>)
target_link_libraries(diagnosis_test PRIVATE test_heap GTest::gmock GTest::gtest_main)
add_test(NAME diagnosis COMMAND diagnosis_test --gtest_brief=1)

# A C++ worker.
add_executable(native_worker_test native_worker_test.cpp)
target_link_libraries(native_worker_test PRIVATE epochalloc::malloc GTest::gtest_main)
add_dependencies(native_worker_test epochalloc_diagnosis)
add_test(NAME native_worker COMMAND native_worker_test --gtest_brief=1)
