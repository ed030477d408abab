talus_module(device PUBLIC talus_base)
