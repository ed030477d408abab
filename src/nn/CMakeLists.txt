talus_module(nn PUBLIC talus_weights talus_step)
