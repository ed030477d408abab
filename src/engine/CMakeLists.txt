talus_module(engine PUBLIC talus_text talus_checkpoint $<TARGET_NAME_IF_EXISTS:talus_worker>)
