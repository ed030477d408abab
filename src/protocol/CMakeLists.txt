pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET prometheus-cpp-core)
talus_module(protocol PUBLIC talus_frontend PRIVATE PkgConfig::PROMETHEUS)
