talus_test(worker talus_engine talus_worker)
