# Debian ships no CMake package for CAF.
find_library(CAF_CORE caf_core REQUIRED)

# Apart from the role, so that benchmarks can run steps without a cluster.
file(GLOB decoder_sources CONFIGURE_DEPENDS model/*.cpp)
add_library(lorafleet_decoder STATIC ${decoder_sources})
target_link_libraries(lorafleet_decoder PUBLIC lorafleet_kernels)
unite(lorafleet_decoder)

lorafleet_folder(worker PUBLIC lorafleet_decoder lorafleet_hub lorafleet_messages
                 PRIVATE lorafleet_images lorafleet_monitoring lorafleet_text ${CAF_CORE} EXCEPT "^model/")
