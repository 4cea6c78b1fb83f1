find_package(OpenSSL REQUIRED)

# The conversion loops pass over whole checkpoints, and these flags let the compiler vectorize them.
set_source_files_properties(tensor.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
lorafleet_folder(base PUBLIC fmt::fmt spdlog::spdlog Threads::Threads PRIVATE nlohmann_json::nlohmann_json OpenSSL::Crypto)
