pkg_check_modules(gateway_utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
lorafleet_folder(gateway
  PUBLIC lorafleet_http lorafleet_messages lorafleet_model lorafleet_text
  PRIVATE lorafleet_config_keys lorafleet_monitoring PkgConfig::gateway_utf8proc)

find_package(tomlplusplus REQUIRED)
add_library(lorafleet_config_keys STATIC ${PROJECT_SOURCE_DIR}/config/api_keys.cpp)
target_link_libraries(lorafleet_config_keys PUBLIC lorafleet_config PRIVATE tomlplusplus::tomlplusplus)
target_compile_options(lorafleet_config_keys PRIVATE -O0)
