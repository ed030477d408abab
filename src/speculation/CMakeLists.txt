talus_module(speculation PUBLIC talus_runtime)
