include("${CMAKE_CURRENT_LIST_DIR}/precompiled.cmake")

# talus_cold(TARGET): compiles it with less optimisation, which is quicker. This is for code that runs once, or that
# spends its time in system calls.
function(talus_cold target)
  target_compile_options(${target} PRIVATE ${TALUS_COLD_OPTIONS})
  talus_use_precompiled(${target} cold)
endfunction()

# talus_module(NAME [COLD] [PUBLIC libs...] [PRIVATE libs...] [EXCLUDE regexes...]): every source under this folder, as
# the library talus_NAME. COLD applies talus_cold.
function(talus_module name)
  cmake_parse_arguments(ARG "COLD" "" "PUBLIC;PRIVATE;EXCLUDE" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  foreach(pattern IN LISTS ARG_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX "${pattern}")
  endforeach()
  add_library(talus_${name} STATIC ${sources})
  target_include_directories(talus_${name} PUBLIC "${PROJECT_SOURCE_DIR}/src")
  target_link_libraries(talus_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
  if(ARG_COLD)
    talus_cold(talus_${name})
  else()
    talus_use_precompiled(talus_${name} hot)
  endif()
endfunction()

# talus_test(NAME libs...): every *_test.cpp in this folder, as the GoogleTest program NAME_test.
# The files form one translation unit, since parsing GoogleTest costs more than most of them.
function(talus_test name)
  file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
  add_executable(${name}_test ${sources})
  set_target_properties(${name}_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
                                                RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
  target_include_directories(${name}_test PRIVATE "${PROJECT_SOURCE_DIR}/tests")
  target_compile_options(${name}_test PRIVATE -O0)
  target_link_libraries(${name}_test PRIVATE ${ARGN} talus_test_support GTest::gmock GTest::gtest_main)
  talus_use_precompiled(${name}_test test)
  add_dependencies(test_programs ${name}_test)
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1)
endfunction()
