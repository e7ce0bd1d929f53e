add_library(fork_handlers SHARED fork_handlers.c)
target_link_libraries(fork_handlers PRIVATE pthread)
add_library(test_plugin MODULE plugin.c)

add_library(override_cases OBJECT host_test.cpp malloc_test.cpp)
target_link_libraries(override_cases PUBLIC test_process fork_handlers ${CMAKE_DL_LIBS})
target_compile_definitions(override_cases PRIVATE PLUGIN="$<TARGET_FILE:test_plugin>")
add_library(plain_host OBJECT plain_host.c)
add_library(replacing_host OBJECT replacing_host.cpp)

# Each program comes twice: to be preloaded into, and linked with the override.
foreach(mode bare linked)
  foreach(host plain_host replacing_host)
    add_executable(${mode}_${host})
    target_link_libraries(${mode}_${host} PRIVATE ${host} ${CMAKE_DL_LIBS})
  endforeach()
  add_executable(${mode}_override_test)
  if(mode STREQUAL "linked")
    foreach(program plain_host replacing_host override_test)
      target_link_libraries(linked_${program} PRIVATE epochalloc::malloc)
    endforeach()
  endif()
  target_link_libraries(${mode}_override_test PRIVATE override_cases test_process)
  add_dependencies(${mode}_override_test
    ${mode}_plain_host ${mode}_replacing_host test_plugin epochalloc_preload)
endforeach()

set(quick --gtest_brief=1 --gtest_filter=-Endurance.*)
add_test(NAME override_linked COMMAND linked_override_test ${quick})
add_test(NAME override_preloaded COMMAND bare_override_test ${quick})
add_test(NAME override_linked_and_preloaded COMMAND linked_override_test ${quick})
add_test(NAME endurance COMMAND bare_override_test --gtest_filter=Endurance.*)
set_tests_properties(override_preloaded override_linked_and_preloaded endurance PROPERTIES
  ENVIRONMENT LD_PRELOAD=$<TARGET_FILE:epochalloc_preload>)
