# Links the server and the kernel tests again, into build/emulated, with these objects in front. They define all that
# the back end takes from its .cu files, the CUDA runtime and cuBLASLt, so the linker takes none of those.
find_package(CUDAToolkit REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(lorafleet_emulator OBJECT ${sources})
target_link_libraries(lorafleet_emulator PUBLIC lorafleet_config CUDA::toolkit)
# A fiber's stack is not one that a shadow stack knows.
target_compile_options(lorafleet_emulator PRIVATE -O3 -fcf-protection=none)

file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/*.cu)
list(FILTER kernels EXCLUDE REGEX "/ceilings\\.cu$")
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
add_library(lorafleet_emulated_kernels OBJECT ${kernels})
set_target_properties(lorafleet_emulated_kernels PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(lorafleet_emulated_kernels PRIVATE shadow)
target_link_libraries(lorafleet_emulated_kernels PRIVATE lorafleet_config CUDA::toolkit)
# A misaligned access traps, as on a GPU.
target_compile_options(lorafleet_emulated_kernels PRIVATE -include tests/emulator/language.h -w -fno-strict-aliasing
                       -O1 -ftree-vectorize -fsanitize=alignment -fsanitize-undefined-trap-on-error)

set(folder ${PROJECT_BINARY_DIR}/emulated)
if(NCCL_INCLUDE_DIR)
  add_library(emulated_nccl SHARED nccl/communicator.cpp nccl/library.cpp)
  target_include_directories(emulated_nccl PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(emulated_nccl SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_link_libraries(emulated_nccl PRIVATE CUDA::toolkit)
  set_target_properties(emulated_nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2 LIBRARY_OUTPUT_DIRECTORY ${folder})
endif()

function(add_emulated program)
  add_executable(emulated_${program} $<TARGET_OBJECTS:${program}>)
  set_target_properties(emulated_${program} PROPERTIES OUTPUT_NAME ${program} RUNTIME_OUTPUT_DIRECTORY ${folder})
  get_target_property(libraries ${program} LINK_LIBRARIES)
  target_link_libraries(emulated_${program} PRIVATE lorafleet_emulator lorafleet_emulated_kernels ${libraries})
  if(NCCL_INCLUDE_DIR)
    # The stand-in is loaded with the program, so the back end's dlopen finds it and not the host's NCCL. An RPATH,
    # unlike a RUNPATH, comes before LD_LIBRARY_PATH.
    target_link_libraries(emulated_${program} PRIVATE -Wl,--push-state,--no-as-needed emulated_nccl -Wl,--pop-state)
    target_link_options(emulated_${program} PRIVATE LINKER:--disable-new-dtags)
  endif()
endfunction()

add_emulated(lorafleet)
add_emulated(kernels_tests)
add_emulated(bench_layer)
add_emulated(bench_step)
