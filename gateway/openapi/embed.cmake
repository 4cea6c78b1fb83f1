# Compiles the YAML files of this folder into lorafleet_gateway.
block()
  pkg_check_modules(gateway_yaml REQUIRED IMPORTED_TARGET yaml-cpp)
  file(GLOB parts CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.yaml)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${parts})
  foreach(part ${parts})
    file(READ ${part} text)
    string(APPEND documents "---\n${text}")
  endforeach()
  file(CONFIGURE OUTPUT openapi_source.cpp @ONLY CONTENT [[
#include "gateway/openapi/document.h"

namespace lorafleet::gateway {
OpenapiSource openapi_source() { return {"@PROJECT_VERSION@", R"yaml(@documents@)yaml"}; }
}
]])
  target_sources(lorafleet_gateway PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/openapi_source.cpp)
  target_link_libraries(lorafleet_gateway PRIVATE PkgConfig::gateway_yaml)
endblock()
