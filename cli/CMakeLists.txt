pkg_check_modules(cli_yaml REQUIRED IMPORTED_TARGET yaml-cpp)
lorafleet_folder(cli PUBLIC lorafleet_gateway lorafleet_scheduler lorafleet_worker PRIVATE PkgConfig::cli_yaml
                 EXCEPT "^(bench/|client/|main)")
add_subdirectory(bench)
add_subdirectory(client)

add_executable(lorafleet main.cpp)
target_compile_definitions(lorafleet PRIVATE LORAFLEET_VERSION="${PROJECT_VERSION}")
target_link_libraries(lorafleet PRIVATE lorafleet_cli lorafleet_cli_bench lorafleet_cli_client)
