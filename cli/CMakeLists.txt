file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(lorafleet_cli STATIC ${sources})
target_link_libraries(lorafleet_cli PUBLIC lorafleet_config PRIVATE nlohmann_json::nlohmann_json)

add_executable(lorafleet main.cpp)
target_compile_definitions(lorafleet PRIVATE LORAFLEET_VERSION="${PROJECT_VERSION}")
target_link_libraries(lorafleet PRIVATE lorafleet_cli lorafleet_config_loader)

foreach(folder gateway scheduler worker model text)
  if(TARGET lorafleet_${folder})
    target_link_libraries(lorafleet PRIVATE lorafleet_${folder})
  endif()
endforeach()
