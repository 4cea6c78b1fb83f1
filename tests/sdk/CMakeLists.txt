# test_installed_sdks.py runs it, with a server to talk to.
add_executable(sdk_live_tests live/client_test.cpp)
target_link_libraries(sdk_live_tests PRIVATE lorafleet::sdk GTest::gmock GTest::gtest_main)
target_compile_options(sdk_live_tests PRIVATE -O0)

# Only so that the linter knows its flags: the tests build it as an application would.
add_library(sdk_example OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/cpp/tour.cpp)
target_link_libraries(sdk_example PRIVATE lorafleet::sdk)
