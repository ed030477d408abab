cmake_minimum_required(VERSION 3.16)
project(stream LANGUAGES CXX)

find_package(talus 0.1 REQUIRED)
add_executable(stream stream.cpp)
target_link_libraries(stream PRIVATE talus::talus)
