talus_module(api COLD PUBLIC talus_flags talus_dialects)
target_include_directories(talus_api PUBLIC "${PROJECT_SOURCE_DIR}/include")

# libtalus.so: the same code, with only include/talus/talus.h visible.
add_library(talus_shared SHARED $<TARGET_OBJECTS:talus_api>)
set_target_properties(talus_shared PROPERTIES OUTPUT_NAME talus EXPORT_NAME talus VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
                      LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
target_include_directories(talus_shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                  $<INSTALL_INTERFACE:include>)
target_compile_features(talus_shared INTERFACE cxx_std_20)
target_link_libraries(talus_shared PRIVATE talus_api)
target_link_options(talus_shared PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map"
                                         LINKER:--no-undefined)
