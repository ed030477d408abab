find_package(yaml-cpp REQUIRED)
talus_module(flags COLD PUBLIC talus_frontend PRIVATE yaml-cpp)
