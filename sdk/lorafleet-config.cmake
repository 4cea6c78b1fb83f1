# find_package(lorafleet) gives lorafleet::sdk. The library is static, so what it links must be found too.
include(CMakeFindDependencyMacro)
find_dependency(CURL)
find_dependency(fmt)
find_dependency(LibArchive)
include(${CMAKE_CURRENT_LIST_DIR}/lorafleet-targets.cmake)
