talus_module(nn COLD PUBLIC talus_weights talus_step)
