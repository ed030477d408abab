talus_test(base talus_base)
