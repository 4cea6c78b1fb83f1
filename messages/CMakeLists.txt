find_package(CapnProto REQUIRED)
pkg_check_modules(ZMQ REQUIRED IMPORTED_TARGET libzmq)

set(CAPNPC_SRC_PREFIX ${PROJECT_SOURCE_DIR})
set(CAPNPC_OUTPUT_DIR ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${CAPNPC_OUTPUT_DIR})
file(GLOB schemas CONFIGURE_DEPENDS *.capnp)
capnp_generate_cpp(schema_sources schema_headers ${schemas})

lorafleet_folder(messages PUBLIC lorafleet_config PRIVATE CapnProto::capnp PkgConfig::ZMQ)
target_sources(lorafleet_messages PRIVATE ${schema_sources})
target_include_directories(lorafleet_messages SYSTEM PRIVATE ${CAPNPC_OUTPUT_DIR})
