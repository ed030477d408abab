talus_module(frontend PUBLIC talus_engine talus_ranks)
