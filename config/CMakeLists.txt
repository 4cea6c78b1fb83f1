find_package(CLI11 REQUIRED)
find_package(tomlplusplus REQUIRED)

lorafleet_folder(config PUBLIC lorafleet_base PRIVATE CLI11::CLI11 tomlplusplus::tomlplusplus)
