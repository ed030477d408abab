talus_module(schema COLD PUBLIC talus_regular PRIVATE talus_text)
