talus_module(weights PUBLIC talus_device)
