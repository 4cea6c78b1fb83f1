# Debian ships no CMake package for CAF.
find_library(CAF_CORE caf_core REQUIRED)

# Apart from the role, so that benchmarks can run steps without a cluster.
add_library(lorafleet_decoder STATIC decoder.cpp weights.cpp)
target_link_libraries(lorafleet_decoder PUBLIC lorafleet_kernels lorafleet_model)

lorafleet_folder(worker PUBLIC lorafleet_decoder lorafleet_messages PRIVATE lorafleet_monitoring ${CAF_CORE})
get_target_property(sources lorafleet_worker SOURCES)
list(FILTER sources EXCLUDE REGEX "/(decoder|weights)\\.cpp$")
set_target_properties(lorafleet_worker PROPERTIES SOURCES "${sources}")
