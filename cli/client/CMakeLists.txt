pkg_check_modules(client_archive REQUIRED IMPORTED_TARGET libarchive)
lorafleet_folder(cli_client PUBLIC lorafleet_cli PRIVATE lorafleet_sdk PkgConfig::client_archive)
# It only waits for the server and for the other folders.
target_compile_options(lorafleet_cli_client PRIVATE -O0)
