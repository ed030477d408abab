talus_module(models PUBLIC talus_nn talus_hub)
