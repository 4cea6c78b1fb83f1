# generate_messages(ROOT SOURCES) turns the schemas in ROOT/messages into C++, in the build folder's generated/. It
# makes the target lorafleet_schemas, which does that, and sets SOURCES to the files to compile.
find_package(CapnProto REQUIRED)

function(generate_messages root sources_variable)
  add_executable(message_generator ${root}/messages/wire/generator.cpp)
  target_include_directories(message_generator PRIVATE ${root})
  target_link_libraries(message_generator PRIVATE CapnProto::capnp fmt::fmt)
  target_compile_options(message_generator PRIVATE -O0)

  set(folder ${PROJECT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${folder}/messages)
  file(GLOB schemas CONFIGURE_DEPENDS RELATIVE ${root} ${root}/messages/*.capnp)
  list(TRANSFORM schemas REPLACE "(.*)\\.capnp$" "${folder}/\\1.gen.h" OUTPUT_VARIABLE plain_headers)
  list(APPEND schemas messages/wire/annotations.capnp)
  list(TRANSFORM schemas REPLACE ".+" "${folder}/\\0.h" OUTPUT_VARIABLE wire_headers)
  list(TRANSFORM schemas PREPEND ${root}/)
  add_custom_command(
    OUTPUT ${folder}/messages/codecs.gen.cpp ${plain_headers} ${wire_headers}
    COMMAND ${CAPNP_EXECUTABLE} compile --import-path=${root} --src-prefix=${root}
            --output=c++:${folder} --output=$<TARGET_FILE:message_generator>:${folder}
            ${schemas}
    DEPENDS message_generator ${schemas} VERBATIM)
  add_custom_target(lorafleet_schemas DEPENDS ${plain_headers})
  set(${sources_variable} ${folder}/messages/codecs.gen.cpp PARENT_SCOPE)
endfunction()
