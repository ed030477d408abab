talus_module(layers PUBLIC talus_device talus_checkpoint)
