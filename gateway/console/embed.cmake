# Compiles the files of pages/ into lorafleet_gateway.
block()
  file(GLOB pages CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/pages/*)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages})
  foreach(page ${pages})
    file(READ ${page} text)
    cmake_path(GET page FILENAME name)
    string(APPEND files "{\"${name}\", R\"page(${text})page\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT console_files.cpp @ONLY CONTENT [[
#include "gateway/console/files.h"

namespace lorafleet::gateway {
std::span<const ConsoleFile> console_files() {
  static constexpr ConsoleFile kFiles[] = {@files@};
  return kFiles;
}
}
]])
  target_sources(lorafleet_gateway PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/console_files.cpp)
  # So that a change to a page does not compile the whole gateway again.
  set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/console_files.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endblock()
