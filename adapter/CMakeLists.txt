pkg_check_modules(ARCHIVE REQUIRED IMPORTED_TARGET libarchive)
pkg_check_modules(YAML REQUIRED IMPORTED_TARGET yaml-cpp)

lorafleet_folder(adapter PUBLIC lorafleet_model PRIVATE lorafleet_text PkgConfig::ARCHIVE PkgConfig::YAML)
