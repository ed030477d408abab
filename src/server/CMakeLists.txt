find_package(Boost 1.81 REQUIRED)
find_package(OpenSSL REQUIRED)
talus_module(server PUBLIC talus_protocol PRIVATE Boost::headers OpenSSL::Crypto)
