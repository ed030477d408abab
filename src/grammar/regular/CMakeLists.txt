pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
talus_module(regular COLD PUBLIC talus_base PRIVATE PkgConfig::PCRE2 PkgConfig::UTF8PROC)
