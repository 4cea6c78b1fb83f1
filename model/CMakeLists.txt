find_package(OpenSSL REQUIRED)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(ARCHIVE REQUIRED IMPORTED_TARGET libarchive)
pkg_check_modules(YAML REQUIRED IMPORTED_TARGET yaml-cpp)

lorafleet_folder(model PUBLIC lorafleet_config
                 PRIVATE lorafleet_http lorafleet_text nlohmann_json::nlohmann_json OpenSSL::Crypto PkgConfig::PCRE2
                         PkgConfig::ARCHIVE PkgConfig::YAML)

# The conversion loops pass over whole checkpoints, and these flags let the compiler vectorize them.
set_source_files_properties(tensor.cpp quantization/code_grid.cpp quantization/rounding.cpp quantization/stored_matrix.cpp
                            PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
