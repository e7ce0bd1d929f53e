# Every build compiles the targets, so that they are linted. Only one with libFuzzer links them.
foreach(name operations published settings)
  add_library(${name}_target OBJECT ${name}_fuzzer.cpp)
  target_link_libraries(${name}_target PRIVATE test_heap)
  if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
    add_executable(${name}_fuzzer $<TARGET_OBJECTS:${name}_target>
      $<TARGET_OBJECTS:epochalloc_host> $<TARGET_OBJECTS:epochalloc_judging>)
    target_link_libraries(${name}_fuzzer PRIVATE test_heap ${CMAKE_DL_LIBS} -fsanitize=fuzzer)
  endif()
endforeach()
