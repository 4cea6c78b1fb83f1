lorafleet_folder(cli_bench PUBLIC lorafleet_http PRIVATE nlohmann_json::nlohmann_json)
