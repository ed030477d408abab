# The target `xgrammar`: XGrammar's C++ core, from its source release. The wheels have no headers.
set(xgrammar_name xgrammar-0.2.9)
set(xgrammar_sha256 87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90)

# Outside the build tree, so that all trees share one download and one entry in ccache.
set(TALUS_DEPS_DIR "${PROJECT_SOURCE_DIR}/.deps" CACHE PATH "Where downloaded sources are kept")
set(xgrammar_archive "${TALUS_DEPS_DIR}/${xgrammar_name}.tar.gz")
# The folder is named after the patches, so that a change to them starts from the release again.
set(xgrammar_patches "${CMAKE_CURRENT_LIST_DIR}/xgrammar_patches.cmake")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${xgrammar_patches}")
file(SHA256 "${xgrammar_patches}" patches_sha256)
string(SUBSTRING "${patches_sha256}" 0 12 patches_sha256)
set(xgrammar_dir "${TALUS_DEPS_DIR}/patched-${patches_sha256}/${xgrammar_name}")
set(xgrammar_unit "${xgrammar_dir}/unit.cc")

file(LOCK "${TALUS_DEPS_DIR}/lock" GUARD FILE)
if(NOT EXISTS "${xgrammar_unit}")
  if(NOT EXISTS "${xgrammar_archive}")
    message(STATUS "Fetching ${xgrammar_name}")
    if(SKBUILD)
      set(TALUS_PIP_PYTHON "${Python_EXECUTABLE}")  # the wheel's build requirements include pip
    endif()
    find_program(TALUS_PIP_PYTHON python3 REQUIRED DOC "A Python that has pip")
    execute_process(COMMAND "${TALUS_PIP_PYTHON}" "${CMAKE_CURRENT_LIST_DIR}/fetch_sdist.py" xgrammar
                            "${xgrammar_name}.tar.gz" "${xgrammar_archive}.part" RESULT_VARIABLE failed)
    if(failed)
      message(FATAL_ERROR "pip could not fetch XGrammar's source release. Save it as ${xgrammar_archive}")
    endif()
    file(RENAME "${xgrammar_archive}.part" "${xgrammar_archive}")
  endif()
  file(SHA256 "${xgrammar_archive}" found)
  if(NOT found STREQUAL xgrammar_sha256)
    message(FATAL_ERROR "${xgrammar_archive} has SHA-256 ${found}, not ${xgrammar_sha256}. Delete it and try again.")
  endif()
  set(wanted cpp include 3rdparty/picojson 3rdparty/dlpack/include LICENSE NOTICE)
  list(TRANSFORM wanted PREPEND "${xgrammar_name}/")
  cmake_path(GET xgrammar_dir PARENT_PATH destination)
  file(ARCHIVE_EXTRACT INPUT "${xgrammar_archive}" DESTINATION "${destination}" PATTERNS ${wanted})
  include("${xgrammar_patches}")

  # One translation unit compiles several times faster than thirty.
  file(GLOB_RECURSE parts RELATIVE "${xgrammar_dir}" "${xgrammar_dir}/cpp/*.cc")
  list(FILTER parts EXCLUDE REGEX "/tvm_ffi/|/minimax_m3|/structural_tag")
  list(TRANSFORM parts REPLACE "(.+)" "#include \"\\1\"\n")
  # Two files have a local constant of this name.
  list(APPEND parts "#define kStringCacheKey kMiniMaxStringCacheKey\n#include \"cpp/converter_ext/minimax_m3.cc\"\n")
  # talus refuses structural tags, and their converter is a tenth of the time to compile.
  file(WRITE "${xgrammar_unit}" ${parts} [[
namespace xgrammar {
Result<Grammar, StructuralTagError> StructuralTagToGrammar(const std::string&, const std::optional<TokenizerInfo>&) {
  return ResultErr<InvalidStructuralTagError>("cmake/xgrammar.cmake leaves structural tags out");
}
}
]])
endif()

add_library(xgrammar STATIC "${xgrammar_unit}")
target_include_directories(xgrammar SYSTEM PUBLIC "${xgrammar_dir}/include" "${xgrammar_dir}/3rdparty/dlpack/include"
                                                  "${xgrammar_dir}/3rdparty/picojson" "${xgrammar_dir}")
# src/grammar/xgrammar_log.cpp receives its warnings and errors.
target_compile_definitions(xgrammar PUBLIC XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_LOG_CUSTOMIZE=1)
# These options replace the project's warnings and sanitizers. Every build type ends up with Release's command line,
# for ccache's sake. -O1 is quicker to compile.
set(options "$<$<NOT:$<CONFIG:Release>>:-O2;-DNDEBUG>" -O1 -w -fPIC -fno-semantic-interposition)
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 COMPILE_OPTIONS "${options}" POSITION_INDEPENDENT_CODE OFF
                                          UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)
