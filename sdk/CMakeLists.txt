# The C++ SDK, lorafleet::sdk. This file depends on no other folder's, so it builds without the server's libraries.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

find_package(CURL REQUIRED)
find_package(fmt REQUIRED)
find_package(LibArchive REQUIRED)
find_package(nlohmann_json REQUIRED)

# They include only each other and the standard library.
set(public_headers adapter.h client.h cluster.h error.h generation.h job.h scores.h training.h)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
# Compiled again, so that the one installed library is whole.
set(borrowed base/error.cpp config/values.cpp http/client.cpp http/curl.cpp http/event_parser.cpp)
list(TRANSFORM borrowed PREPEND ${PROJECT_SOURCE_DIR}/)

add_library(lorafleet_sdk STATIC ${sources} ${borrowed})
add_library(lorafleet::sdk ALIAS lorafleet_sdk)
set_target_properties(lorafleet_sdk PROPERTIES EXPORT_NAME sdk POSITION_INDEPENDENT_CODE ON UNITY_BUILD ON
                      UNITY_BUILD_MODE GROUP)
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP sdk)
target_compile_features(lorafleet_sdk PUBLIC cxx_std_20)
target_link_libraries(lorafleet_sdk
  PRIVATE CURL::libcurl fmt::fmt LibArchive::LibArchive $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

# <lorafleet/client.h> is the same before and after an install.
foreach(header ${public_headers})
  file(CONFIGURE OUTPUT include/lorafleet/${header} CONTENT "#include \"${CMAKE_CURRENT_SOURCE_DIR}/${header}\"\n")
endforeach()
target_include_directories(lorafleet_sdk
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE ${PROJECT_SOURCE_DIR})
# Beside the server it is "sdk/client.h" too. An application is spared the names of the other folders.
if(LORAFLEET_SERVER)
  target_include_directories(lorafleet_sdk INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
endif()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/lorafleet)
write_basic_package_version_file(lorafleet-config-version.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS lorafleet_sdk EXPORT lorafleet-targets COMPONENT sdk)
install(FILES ${public_headers} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/lorafleet COMPONENT sdk)
install(EXPORT lorafleet-targets NAMESPACE lorafleet:: DESTINATION ${package_dir} COMPONENT sdk)
install(FILES lorafleet-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/lorafleet-config-version.cmake
        DESTINATION ${package_dir} COMPONENT sdk)

# `cmake --build build --target sdk_package` packs what the component installs.
if(PROJECT_IS_TOP_LEVEL)
  set(package lorafleet-sdk-${PROJECT_VERSION})
  add_custom_target(sdk_package
    COMMAND ${CMAKE_COMMAND} -E rm -rf ${package}
    COMMAND ${CMAKE_COMMAND} --install ${CMAKE_CURRENT_BINARY_DIR} --component sdk --prefix ${package}
    COMMAND ${CMAKE_COMMAND} -E tar czf ${PROJECT_BINARY_DIR}/${package}.tar.gz ${package}
    DEPENDS lorafleet_sdk VERBATIM)
endif()
