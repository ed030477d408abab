find_package(OpenSSL REQUIRED COMPONENTS Crypto)
talus_module(kv PUBLIC talus_step PRIVATE OpenSSL::Crypto)
