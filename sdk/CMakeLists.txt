# client.h, adapter.h and error.h are the public headers, and include only the standard library.
find_package(LibArchive REQUIRED)
lorafleet_folder(sdk PRIVATE lorafleet_http nlohmann_json::nlohmann_json LibArchive::LibArchive)
