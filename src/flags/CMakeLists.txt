find_package(yaml-cpp REQUIRED)
talus_module(flags PUBLIC talus_frontend PRIVATE yaml-cpp)
