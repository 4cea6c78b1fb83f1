# The CMake package would pull in the exposer's web server, which is not used.
pkg_check_modules(prometheus_core REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-core)
lorafleet_folder(monitoring PUBLIC lorafleet_http PkgConfig::prometheus_core)
