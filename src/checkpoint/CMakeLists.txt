talus_module(checkpoint PUBLIC talus_base talus_device)
