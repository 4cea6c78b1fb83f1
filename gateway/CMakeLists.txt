pkg_check_modules(gateway_utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
lorafleet_folder(gateway
  PUBLIC lorafleet_http lorafleet_messages lorafleet_model lorafleet_text
  PRIVATE lorafleet_config_keys lorafleet_monitoring PkgConfig::gateway_utf8proc)
include(openapi/embed.cmake)
