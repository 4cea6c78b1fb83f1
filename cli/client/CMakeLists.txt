lorafleet_folder(cli_client PUBLIC lorafleet_config_loader
                 PRIVATE lorafleet_cli lorafleet_model lorafleet_sdk nlohmann_json::nlohmann_json)
# They wait for the server and for model/.
target_compile_options(lorafleet_cli_client PRIVATE -O0)
