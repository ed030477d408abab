find_package(yaml-cpp REQUIRED)
talus_module(flags PUBLIC talus_engine PRIVATE yaml-cpp)
