talus_module(runtime PUBLIC talus_models)
