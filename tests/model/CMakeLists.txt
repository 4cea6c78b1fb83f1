add_executable(model_probe probe/main.cpp)
target_link_libraries(model_probe PRIVATE lorafleet_hub)
target_compile_options(model_probe PRIVATE -O0)

add_executable(import_probe import_probe/main.cpp)
target_link_libraries(import_probe PRIVATE lorafleet_hub)
target_compile_options(import_probe PRIVATE -O0)

add_executable(weights_probe weights_probe/main.cpp)
target_link_libraries(weights_probe PRIVATE lorafleet_hub)
target_compile_options(weights_probe PRIVATE -O0)
