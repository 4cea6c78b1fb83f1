find_package(SQLite3 REQUIRED)
# Neither has a usable CMake package in Debian.
find_library(CAF_CORE caf_core REQUIRED)
find_library(SQLITECPP SQLiteCpp REQUIRED)

lorafleet_folder(scheduler
  PUBLIC lorafleet_messages lorafleet_model
  PRIVATE lorafleet_monitoring ${CAF_CORE} ${SQLITECPP} SQLite::SQLite3)
