find_package(CLI11 REQUIRED)
find_package(tomlplusplus REQUIRED)

lorafleet_folder(config PUBLIC lorafleet_base PRIVATE CLI11::CLI11 tomlplusplus::tomlplusplus)
# It runs at start, and when the keys file changes.
target_compile_options(lorafleet_config PRIVATE -O0)
# A request's stack of adapters goes through these.
set_source_files_properties(stack.cpp values.cpp PROPERTIES COMPILE_OPTIONS -O2)
