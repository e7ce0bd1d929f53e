# The heap and its entry path, with assertions, over a fake OS. Like them, it is built without RTTI.
add_library(test_heap STATIC support/fake_os.cpp support/fake_process.cpp
  support/huge_page_model.cpp support/model.cpp support/test_heap.cpp)
target_include_directories(test_heap PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/alloc/include)
target_compile_options(test_heap PUBLIC -fno-rtti)
target_compile_definitions(test_heap PUBLIC EPOCHALLOC_ASSERTIONS)
target_link_libraries(test_heap PUBLIC ${CMAKE_DL_LIBS})
foreach(part epochalloc_heap epochalloc_entry)
  if(NOT EPOCHALLOC_ASSERTIONS)
    get_target_property(sources ${part} SOURCES)
    list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/alloc/)
    set(part checked_${part})
    add_library(${part} OBJECT ${sources})
    target_link_libraries(${part} PRIVATE epochalloc_internal)
    target_compile_definitions(${part} PRIVATE EPOCHALLOC_ASSERTIONS)
    target_compile_options(${part} PRIVATE -O1)
    set_target_properties(${part} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  endif()
  target_sources(test_heap PRIVATE $<TARGET_OBJECTS:${part}>)
endforeach()
target_link_libraries(test_heap PUBLIC GTest::gtest)

# The cases spend their time in the heap, and compile several times faster unoptimised.
add_compile_options(-O0)

add_executable(heap_test
  heap/bounds_test.cpp heap/budget_test.cpp heap/cost_test.cpp heap/expiry_test.cpp
  heap/huge_pages_test.cpp heap/ledger_test.cpp heap/mappings_test.cpp heap/model_test.cpp
  heap/os_failure_test.cpp heap/placement_test.cpp heap/release_test.cpp
  heap/settings_test.cpp heap/spread_test.cpp heap/threads_test.cpp)
target_link_libraries(heap_test PRIVATE test_heap GTest::gmock GTest::gtest_main)
add_test(NAME heap COMMAND heap_test --gtest_brief=1)

# The process's own heap, through the core library. The compiler must not fold calls to malloc.
add_compile_options(-fno-builtin $<$<COMPILE_LANGUAGE:CXX>:-fsized-deallocation>)
add_library(test_process OBJECT support/process.cpp)
target_include_directories(test_process PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(test_process PUBLIC epochalloc::core GTest::gmock GTest::gtest_main)

add_executable(process_test
  abi/api_test.cpp abi/faults_test.cpp abi/from_c.c abi/idle_test.cpp
  abi/misuse_test.cpp abi/threads_test.cpp)
set_source_files_properties(abi/from_c.c PROPERTIES COMPILE_OPTIONS "-std=c99;-pedantic")
target_link_libraries(process_test PRIVATE test_process)
add_test(NAME process COMMAND process_test --gtest_brief=1)

add_subdirectory(override)
add_subdirectory(compat)
add_subdirectory(diagnosis)
add_subdirectory(hazards)
