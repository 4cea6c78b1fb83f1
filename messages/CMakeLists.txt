include(${PROJECT_SOURCE_DIR}/cmake/messages.cmake)
pkg_check_modules(ZMQ REQUIRED IMPORTED_TARGET libzmq)

generate_messages(${PROJECT_SOURCE_DIR} codecs)
lorafleet_folder(messages PUBLIC lorafleet_config PRIVATE CapnProto::capnp PkgConfig::ZMQ EXCEPT "^wire/generator")
target_sources(lorafleet_messages PRIVATE ${codecs})
add_dependencies(lorafleet_messages lorafleet_schemas)
target_include_directories(lorafleet_messages SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated)
set_source_files_properties(${codecs} PROPERTIES COMPILE_OPTIONS -w)
