# How a folder of sources becomes a library.

# A target's sources compile as one unit, which reads their headers and expands their templates once. So the names in
# their unnamed namespaces must differ. A source with flags of its own compiles alone.
function(unite target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    # Highway includes such a file again for each instruction set.
    file(STRINGS ${source} includes_itself REGEX "^#define HWY_TARGET_INCLUDE")
    if(includes_itself)
      set_source_files_properties(${source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
    endif()
  endforeach()
endfunction()

# lorafleet_folder(NAME [PUBLIC libs...] [PRIVATE libs...] [EXCEPT regex]) makes the library lorafleet_NAME from every
# .cpp file at or below the calling folder.
function(lorafleet_folder name)
  cmake_parse_arguments(arg "" "EXCEPT" "PUBLIC;PRIVATE" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
  if(arg_EXCEPT)
    list(FILTER sources EXCLUDE REGEX ${arg_EXCEPT})
  endif()
  add_library(lorafleet_${name} STATIC ${sources})
  target_include_directories(lorafleet_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(lorafleet_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  unite(lorafleet_${name})
endfunction()
