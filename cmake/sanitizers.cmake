# The presets asan, ubsan and tsan.
set(LORAFLEET_SANITIZE "" CACHE STRING "The value of -fsanitize, if any")

# Always a target, so that the linter sees it.
add_library(lorafleet_sanitizer_defaults OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/tests/sanitizers/defaults.cpp)
target_compile_definitions(lorafleet_sanitizer_defaults PRIVATE LORAFLEET_REPORTS="${PROJECT_BINARY_DIR}/reports")
if(LORAFLEET_SANITIZE STREQUAL thread)
  target_sources(lorafleet_sanitizer_defaults PRIVATE ${PROJECT_SOURCE_DIR}/tests/sanitizers/caf_order.cpp)
endif()

if(LORAFLEET_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -DNDEBUG -D_GLIBCXX_ASSERTIONS -fno-omit-frame-pointer")
  # CAF's headers bind references to null pointers, and Asio's have fences that GCC warns of.
  add_compile_options(-fsanitize=${LORAFLEET_SANITIZE} -fno-sanitize=null -fno-sanitize-recover=all -Wno-tsan)
  # Linked as a shared library beside ASan's, UBSan's runtime ignores its log_path.
  add_link_options(-fsanitize=${LORAFLEET_SANITIZE} -static-libasan -static-libubsan -static-libtsan)
  link_libraries($<BUILD_INTERFACE:lorafleet_sanitizer_defaults>)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/reports)
endif()
