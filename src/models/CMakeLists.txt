talus_module(models COLD PUBLIC talus_nn talus_hub)
