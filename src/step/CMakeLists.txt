talus_module(step PUBLIC talus_base)
