find_package(CLI11 REQUIRED)
find_package(yaml-cpp REQUIRED)
talus_module(cli PUBLIC talus_engine PRIVATE yaml-cpp $<TARGET_NAME_IF_EXISTS:talus_backends> EXCLUDE "/main\\.cpp$")

if(TARGET talus_worker AND TARGET talus_server)
  add_executable(talus main.cpp)
  target_link_libraries(talus PRIVATE talus_cli talus_server CLI11::CLI11)
  # CLI11 is slow to optimise, and runs once.
  set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
endif()
