# Ada runs Ampere's machine code. Later GPUs compile Hopper's PTX when the kernels are first used.
set(LORAFLEET_CUDA_ARCHITECTURES "80-real;90" CACHE STRING "GPU architectures, as for CMAKE_CUDA_ARCHITECTURES")
set(CMAKE_CUDA_ARCHITECTURES ${LORAFLEET_CUDA_ARCHITECTURES})
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
include(${PROJECT_SOURCE_DIR}/cmake/cuda_version.cmake)
# CMake knows this flag only from 3.25.2 on, and Debian 12 has 3.25.1.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)

# The runtime is linked statically and finds the driver when it is first called, so the binary starts without one.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.cu)
# NCCL is opened at run time, so only its header is needed here.
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(NCCL_INCLUDE_DIR)
  list(FILTER sources EXCLUDE REGEX "/no_nccl\\.cpp$")
else()
  message(WARNING "nccl.h was not found, so this build serves on one GPU a replica")
  list(FILTER sources EXCLUDE REGEX "/(collectives|nccl_library)\\.cpp$")
endif()
add_library(lorafleet_kernels_cuda OBJECT ${sources})
unite(lorafleet_kernels_cuda)
if(NCCL_INCLUDE_DIR)
  target_include_directories(lorafleet_kernels_cuda SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
endif()
set_target_properties(lorafleet_kernels_cuda PROPERTIES CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY None)
# 3189 takes a line that starts with a variable named `module` for a directive.
target_compile_options(lorafleet_kernels_cuda PRIVATE
                       "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;--diag-suppress=3189;-Xptxas=-v>")
set_property(TARGET lorafleet_kernels_cuda PROPERTY CUDA_COMPILER_LAUNCHER
             ${PROJECT_SOURCE_DIR}/scripts/keep-ptxas-report.sh ${CMAKE_CUDA_COMPILER_LAUNCHER})
target_include_directories(lorafleet_kernels_cuda PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(lorafleet_kernels_cuda PRIVATE lorafleet_config CUDA::toolkit)

# Plain files, so that no target outside this folder needs the CUDA language to link.
target_sources(lorafleet_kernels PRIVATE $<TARGET_OBJECTS:lorafleet_kernels_cuda>)
target_link_libraries(lorafleet_kernels PRIVATE ${CUDA_cublasLt_LIBRARY} ${CUDA_cudart_static_LIBRARY}
                      ${CMAKE_DL_LIBS} rt)
