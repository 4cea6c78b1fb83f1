find_package(SQLite3 REQUIRED)
pkg_check_modules(scheduler_archive REQUIRED IMPORTED_TARGET libarchive)
# Neither has a usable CMake package in Debian.
find_library(CAF_CORE caf_core REQUIRED)
find_library(SQLITECPP SQLiteCpp REQUIRED)

lorafleet_folder(scheduler
  PUBLIC lorafleet_hub lorafleet_messages
  PRIVATE lorafleet_monitoring lorafleet_text ${CAF_CORE} ${SQLITECPP} SQLite::SQLite3 PkgConfig::scheduler_archive)
# To spawn a function with no arguments, CAF dereferences a null pointer to an empty tuple.
if(LORAFLEET_SANITIZE)
  set_source_files_properties(actors/store_actor.cpp actors/jobs_actor.cpp PROPERTIES COMPILE_OPTIONS -U_GLIBCXX_ASSERTIONS)
endif()
