talus_test(ops talus_backends talus_runtime)
