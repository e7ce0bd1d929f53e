# Each stand-in for libc10 comes with two libraries that use it: one to load early, one late.
function(add_fake_c10 name)
  cmake_parse_arguments(PARSE_ARGV 1 fake "" "" "COMPILE;LINK")
  add_library(fake_${name}_caller OBJECT fake_c10/caller.cpp)
  add_library(fake_${name}_c10 SHARED fake_c10/alloc_cpu.cpp)
  add_library(fake_${name}_early SHARED)
  add_library(fake_${name}_late SHARED)
  target_compile_options(fake_${name}_caller PRIVATE ${fake_COMPILE})
  foreach(part c10 early late)
    set(library fake_${name}_${part})
    target_compile_options(${library} PRIVATE ${fake_COMPILE})
    target_link_options(${library} PRIVATE ${fake_LINK})
    target_link_libraries(${library} PRIVATE fake_${name}_caller)
    set_target_properties(${library} PROPERTIES
      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    add_dependencies(takeover_test ${library})
  endforeach()
  target_link_libraries(fake_${name}_early PRIVATE fake_${name}_c10)
  target_link_libraries(fake_${name}_late PRIVATE fake_${name}_c10)
endfunction()

add_executable(takeover_test takeover_test.cpp)
target_compile_definitions(takeover_test PRIVATE FAKE_FOLDER="${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(takeover_test PRIVATE epochalloc::core GTest::gtest_main ${CMAKE_DL_LIBS})

add_fake_c10(lazy LINK LINKER:-z,lazy)
add_fake_c10(relro COMPILE -fno-plt LINK LINKER:-z,now,-z,relro)
add_fake_c10(old LINK LINKER:--hash-style=sysv,-z,noseparate-code,-z,norelro)
add_fake_c10(direct LINK LINKER:-Bsymbolic-functions)
add_fake_c10(private COMPILE -DPRIVATE_HEAP)
add_fake_c10(sealed COMPILE -DPRIVATE_HEAP LINK LINKER:-Bsymbolic-functions)

add_test(NAME torch_takeover COMMAND takeover_test)
add_test(NAME torch_takeover_preloaded COMMAND takeover_test)
set_tests_properties(torch_takeover_preloaded PROPERTIES
  ENVIRONMENT LD_PRELOAD=$<TARGET_FILE:epochalloc_preload>)

# consumer/ is a project of its own. This target only lists its sources for the linters.
include(${PROJECT_SOURCE_DIR}/bench/libtorch_worker/CpuTorch.cmake)
if(TARGET cpu_torch)
  add_library(consumer_sources OBJECT EXCLUDE_FROM_ALL
    consumer/allocator_test.cpp consumer/linked.c consumer/names_no_symbol.c)
  target_link_libraries(consumer_sources PRIVATE epochalloc::core cpu_torch GTest::gtest)
endif()
