talus_test(ops talus_backends talus_step)
# The rest of runtime/ would bring in every model.
target_sources(ops_test PRIVATE "${PROJECT_SOURCE_DIR}/src/runtime/batch_builder.cpp")

add_subdirectory(emulated)

if(TALUS_SANITIZE)
  set_tests_properties(ops PROPERTIES ENVIRONMENT "GTEST_FILTER=-*cpu_generic")  # the same source, unoptimised
endif()
