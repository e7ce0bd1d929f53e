# pytest builds and runs these. They are compiled here for the warnings and for clang-tidy.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
add_library(python_hook_test_programs OBJECT linked_library.c restarting_host.c)
target_link_libraries(python_hook_test_programs PRIVATE epochalloc::core Python::Module)
