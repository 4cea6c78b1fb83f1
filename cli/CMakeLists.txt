add_subdirectory(bench)
add_subdirectory(client)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(lorafleet_cli STATIC ${sources})
target_link_libraries(lorafleet_cli PUBLIC lorafleet_config_loader lorafleet_gateway lorafleet_scheduler lorafleet_worker)

add_executable(lorafleet main.cpp)
target_compile_definitions(lorafleet PRIVATE LORAFLEET_VERSION="${PROJECT_VERSION}")
target_link_libraries(lorafleet PRIVATE lorafleet_cli lorafleet_cli_bench lorafleet_cli_client)
