lorafleet_folder(config PUBLIC fmt::fmt spdlog::spdlog Threads::Threads)
