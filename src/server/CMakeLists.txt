find_package(Boost 1.81 REQUIRED)
find_package(OpenSSL REQUIRED)
pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET prometheus-cpp-core)
talus_module(server PUBLIC talus_engine talus_text PRIVATE Boost::headers OpenSSL::Crypto PkgConfig::PROMETHEUS)
