find_package(CLI11 REQUIRED)
talus_module(cli COLD PUBLIC talus_flags PRIVATE talus_backends EXCLUDE "/main\\.cpp$")

add_executable(talus main.cpp)
target_link_libraries(talus PRIVATE talus_cli talus_server CLI11::CLI11)
# CLI11 is slow to optimise, and runs once.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
