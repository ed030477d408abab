if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG" CACHE STRING "" FORCE)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")

find_program(CCACHE ccache)
if(CCACHE)
  # Without the first two settings, ccache keeps nothing that uses a precompiled header. Without the third, a wheel
  # shares nothing with other builds where no locale is set, since Python then sets LC_CTYPE.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros,locale "${CCACHE}")
endif()

# Contraction is off because a token's bits must not depend on which loop the compiler chose to fuse.
add_compile_options(-ffp-contract=off -fno-math-errno -fno-semantic-interposition -Wall -Wextra -Wshadow
                    -Wno-sign-compare -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  add_compile_options(-Wno-restrict)  # GCC 12 reports overlaps in std::string concatenation that do not exist
endif()
if(TALUS_WERROR)
  add_compile_options(-Werror)
endif()

# Sources are compiled in groups, so that the standard library is instantiated and optimised once for each group. CMake
# leaves a file with COMPILE_OPTIONS of its own out of them. A larger group makes the build after an edit slower, which
# does not matter to the linters and sanitizers: they give -DCMAKE_UNITY_BUILD=ON, and take each target whole.
if(CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
elseif(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 48)
endif()
# A unity file names its sources by absolute path, which would keep clones from sharing cached objects.
add_compile_options("-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=")

# Not -O0: the linker keeps one copy of each inline function for the whole program, and it may be this code's.
set(TALUS_COLD_OPTIONS $<$<CONFIG:Release>:-O1>)

if(TALUS_SANITIZE)
  add_compile_options(-fsanitize=${TALUS_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=${TALUS_SANITIZE})
endif()
