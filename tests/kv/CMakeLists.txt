talus_test(kv talus_kv)
