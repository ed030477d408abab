# Precompiled headers, shared by every target that has the same compiler options.

# GCC instantiates these headers' templates again for each file that uses them, so a seldom used one costs more than it
# saves. None of the project's own belongs here, since a change to it would rebuild everything.
set(TALUS_COMMON_HEADERS
    <algorithm> <array> <atomic> <charconv> <chrono> <cmath> <condition_variable> <cstring> <deque> <filesystem>
    <fstream> <functional> <map> <memory> <mutex> <numeric> <optional> <span> <string> <string_view> <thread>
    <unordered_map> <variant> <vector> <fmt/core.h>)

# talus_precompile(NAME [OPTIONS flags...] [HEADERS headers...] [LIBRARIES libs...]): the common headers and these, as
# the target talus_headers_NAME. It is built only if something uses it.
function(talus_precompile name)
  cmake_parse_arguments(ARG "" "" "OPTIONS;HEADERS;LIBRARIES" ${ARGN})
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    return()  # Clang's record the times of files, so one from ccache may be refused
  endif()
  set(target talus_headers_${name})
  file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/empty.cpp" CONTENT "")
  add_library(${target} OBJECT EXCLUDE_FROM_ALL "${PROJECT_BINARY_DIR}/empty.cpp")
  set_target_properties(${target} PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)
  target_compile_options(${target} PRIVATE ${ARG_OPTIONS})
  target_link_libraries(${target} PRIVATE fmt::fmt ${ARG_LIBRARIES})
  target_precompile_headers(${target} PRIVATE ${TALUS_COMMON_HEADERS} ${ARG_HEADERS})
endfunction()

# talus_use_precompiled(TARGET NAME): the choice waits for the end of the folder, when the target's options are known.
function(talus_use_precompiled target name)
  if(TARGET talus_headers_${name})
    cmake_language(EVAL CODE "cmake_language(DEFER CALL talus_attach_precompiled ${target} talus_headers_${name})")
  endif()
endfunction()

# GCC takes some of its optimisation settings from a precompiled header, without a warning. So a target or a file with
# options of its own goes without.
function(talus_attach_precompiled target headers)
  get_target_property(own_options ${target} COMPILE_OPTIONS)
  get_target_property(shared_options ${headers} COMPILE_OPTIONS)
  if(NOT own_options STREQUAL shared_options)
    return()
  endif()
  target_precompile_headers(${target} REUSE_FROM ${headers})
  get_target_property(type ${target} TYPE)
  if(type STREQUAL "EXECUTABLE")
    target_compile_options(${target} PRIVATE -fPIC)  # as the header has; GCC refuses it under a program's -fPIE
  endif()
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source IN LISTS sources)
    get_source_file_property(options "${source}" COMPILE_OPTIONS)
    if(options)
      set_source_files_properties("${source}" PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
    endif()
  endforeach()
endfunction()
