find_package(SQLite3 REQUIRED)
pkg_check_modules(scheduler_archive REQUIRED IMPORTED_TARGET libarchive)
# Neither has a usable CMake package in Debian.
find_library(CAF_CORE caf_core REQUIRED)
find_library(SQLITECPP SQLiteCpp REQUIRED)

lorafleet_folder(scheduler
  PUBLIC lorafleet_messages lorafleet_model
  PRIVATE lorafleet_monitoring lorafleet_text ${CAF_CORE} ${SQLITECPP} SQLite::SQLite3 PkgConfig::scheduler_archive)
