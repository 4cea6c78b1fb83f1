find_package(CLI11 REQUIRED)
find_package(tomlplusplus REQUIRED)

# What every folder links. The parsers are a library apart, so that only the binary waits for them.
add_library(lorafleet_config STATIC error.cpp logging.cpp printable.cpp stack.cpp values.cpp)
target_include_directories(lorafleet_config PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(lorafleet_config PUBLIC fmt::fmt spdlog::spdlog Threads::Threads)

add_library(lorafleet_config_loader STATIC adapters.cpp file.cpp flags.cpp load.cpp table.cpp variables.cpp)
target_link_libraries(lorafleet_config_loader
  PUBLIC lorafleet_config
  PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus)
# They run once, at start.
target_compile_options(lorafleet_config_loader PRIVATE -O0)

# Apart from the loader, since a gateway rereads its keys while it runs.
add_library(lorafleet_config_keys STATIC api_keys.cpp)
target_link_libraries(lorafleet_config_keys PUBLIC lorafleet_config PRIVATE tomlplusplus::tomlplusplus)
target_compile_options(lorafleet_config_keys PRIVATE -O0)
