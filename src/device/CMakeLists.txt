talus_module(device PUBLIC talus_base)
target_compile_options(talus_device PRIVATE -O3)
