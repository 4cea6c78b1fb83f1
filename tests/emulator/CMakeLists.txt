# Links the kernel tests again, with these objects in front. They define all that the back end takes from its .cu
# files, the CUDA runtime, cuBLASLt and NCCL, so the linker takes none of those.
find_package(CUDAToolkit REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(lorafleet_emulator OBJECT EXCLUDE_FROM_ALL ${sources})
target_link_libraries(lorafleet_emulator PUBLIC lorafleet_config CUDA::toolkit)
# A fiber's stack is not one that a shadow stack knows.
target_compile_options(lorafleet_emulator PRIVATE -O3 -fcf-protection=none)

file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/*.cu)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
add_library(lorafleet_emulated_kernels OBJECT EXCLUDE_FROM_ALL ${kernels})
set_target_properties(lorafleet_emulated_kernels PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(lorafleet_emulated_kernels PRIVATE shadow)
target_link_libraries(lorafleet_emulated_kernels PRIVATE lorafleet_config CUDA::toolkit)
# A misaligned access traps, as on a GPU.
target_compile_options(lorafleet_emulated_kernels PRIVATE -include tests/emulator/language.h -w -fno-strict-aliasing
                       -O1 -ftree-vectorize -fsanitize=alignment -fsanitize-undefined-trap-on-error)

add_executable(emulated_kernels_tests EXCLUDE_FROM_ALL $<TARGET_OBJECTS:kernels_tests>)
get_target_property(libraries kernels_tests LINK_LIBRARIES)
target_link_libraries(emulated_kernels_tests PRIVATE lorafleet_emulator lorafleet_emulated_kernels ${libraries})
