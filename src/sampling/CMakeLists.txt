talus_module(sampling PUBLIC talus_runtime)
