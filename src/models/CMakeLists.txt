talus_module(models PUBLIC talus_layers)
