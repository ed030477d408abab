talus_test(checkpoint talus_models)

add_executable(checkpoint_probe probe.cpp)
set_target_properties(checkpoint_probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
target_compile_options(checkpoint_probe PRIVATE -O0)
target_link_libraries(checkpoint_probe PRIVATE talus_models)
