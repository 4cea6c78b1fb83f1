# lorafleet_folder(NAME [PUBLIC libs...] [PRIVATE libs...]) makes the library lorafleet_NAME from every
# .cpp file at or below the calling folder.
function(lorafleet_folder name)
  cmake_parse_arguments(arg "" "" "PUBLIC;PRIVATE" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(lorafleet_${name} STATIC ${sources})
  target_include_directories(lorafleet_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(lorafleet_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()
