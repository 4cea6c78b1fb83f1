pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8>=10.40)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
include(${PROJECT_SOURCE_DIR}/cmake/xgrammar.cmake)

lorafleet_folder(text
  PUBLIC lorafleet_config nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::PCRE2 PkgConfig::UTF8PROC xgrammar)
# It includes xgrammar's inner headers, with their macros.
set_source_files_properties(constraints/grammar_codec.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
