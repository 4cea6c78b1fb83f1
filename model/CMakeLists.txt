pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)

lorafleet_folder(model PUBLIC lorafleet_config lorafleet_formats PRIVATE PkgConfig::PCRE2 nlohmann_json::nlohmann_json)

# These loops pass over whole checkpoints, and the flags let the compiler vectorize them.
set_source_files_properties(quantization/code_grid.cpp quantization/rounding.cpp quantization/stored_matrix.cpp
                            PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
