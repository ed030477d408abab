find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
talus_module(checkpoint PUBLIC talus_base talus_device PRIVATE CURL::libcurl OpenSSL::Crypto)
