talus_test(ops talus_backends talus_runtime)

if(TALUS_SANITIZE)
  set_tests_properties(ops PROPERTIES ENVIRONMENT "GTEST_FILTER=-*cpu_generic")  # the same source, unoptimised
endif()
