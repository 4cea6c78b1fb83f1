add_executable(text_driver driver/main.cpp)
target_link_libraries(text_driver PRIVATE lorafleet_text)
target_compile_options(text_driver PRIVATE -O0)
