find_package(GTest REQUIRED)

# What ctest runs, without the programs that pytest drives.
add_custom_target(test_programs)

add_library(talus_test_support STATIC support/files.cpp)
target_include_directories(talus_test_support PUBLIC "${PROJECT_SOURCE_DIR}/tests")
target_compile_definitions(talus_test_support PRIVATE TALUS_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_link_libraries(talus_test_support PUBLIC talus_base)

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  get_filename_component(folder "${suite}" DIRECTORY)
  add_subdirectory("${folder}")
endforeach()
