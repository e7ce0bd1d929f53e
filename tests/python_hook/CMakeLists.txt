# pytest builds and runs these. They are compiled here for the warnings and for clang-tidy.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
add_library(python_hook_test_programs OBJECT linked_library.c restarting_host.c)
target_link_libraries(python_hook_test_programs PRIVATE epochalloc::core Python::Module)

add_executable(pacing_rule_test pacer/pacing_rule_test.cpp)
target_include_directories(pacing_rule_test PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(pacing_rule_test PRIVATE GTest::gtest_main)
add_test(NAME pacing_rule COMMAND pacing_rule_test --gtest_brief=1)
