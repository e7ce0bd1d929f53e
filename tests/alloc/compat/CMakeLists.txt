add_executable(host_test cgroup_test.cpp other_malloc_watch_test.cpp policy_test.cpp
  $<TARGET_OBJECTS:epochalloc_host>)
target_link_libraries(host_test PRIVATE test_heap GTest::gmock GTest::gtest_main ${CMAKE_DL_LIBS})
add_test(NAME host COMMAND host_test --gtest_brief=1)

# pytest builds this program. The target only lists it for the linters.
add_library(every_function OBJECT EXCLUDE_FROM_ALL every_function.cpp)
target_include_directories(every_function PRIVATE ${PROJECT_SOURCE_DIR}/alloc/include)
target_compile_options(every_function PRIVATE -fsized-deallocation)
