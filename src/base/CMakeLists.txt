find_package(spdlog REQUIRED)
talus_module(base PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
                  PRIVATE spdlog::spdlog PkgConfig::UTF8PROC ${CMAKE_DL_LIBS})
target_compile_definitions(talus_base PRIVATE TALUS_VERSION="${PROJECT_VERSION}")
