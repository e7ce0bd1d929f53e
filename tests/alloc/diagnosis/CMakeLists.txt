# The layer's own parts, over histories and blocks that the tests make up.
add_executable(diagnosis_test sampling_test.cpp snapshot_test.cpp verdict_test.cpp
  $<TARGET_OBJECTS:epochalloc_diagnosis> $<TARGET_OBJECTS:epochalloc_host>)
target_link_libraries(diagnosis_test PRIVATE test_heap GTest::gtest_main ${CMAKE_DL_LIBS})
add_test(NAME diagnosis COMMAND diagnosis_test --gtest_brief=1)

# A C++ worker. It exports its functions, so that sites have their names.
add_executable(native_worker_test native_worker_test.cpp)
target_link_libraries(native_worker_test PRIVATE epochalloc::malloc GTest::gtest_main)
set_target_properties(native_worker_test PROPERTIES ENABLE_EXPORTS ON)
add_test(NAME native_worker COMMAND native_worker_test --gtest_brief=1)
