find_package(hwy REQUIRED)
find_library(GLOO gloo REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(FILTER sources EXCLUDE REGEX "^(cuda/|no_cuda)")

# The host code is a target of its own, so that what cuda/ adds to lorafleet_kernels never changes its flags.
add_library(lorafleet_kernels_host OBJECT ${sources})
target_include_directories(lorafleet_kernels_host PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(lorafleet_kernels_host PRIVATE lorafleet_config hwy::hwy)
unite(lorafleet_kernels_host)
# Highway compiles each kernel once an instruction set, and picks one at run time. These keep the build short.
target_compile_definitions(lorafleet_kernels_host PRIVATE
  "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_NEON|HWY_EMU128|HWY_SCALAR))")

# Its loops are plain C++, for the compiler to vectorize.
set_source_files_properties(cpu/training/works.cpp PROPERTIES
  COMPILE_OPTIONS "-fopenmp-simd;-fno-math-errno;-fno-trapping-math")

add_library(lorafleet_kernels STATIC $<TARGET_OBJECTS:lorafleet_kernels_host>)
target_include_directories(lorafleet_kernels PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(lorafleet_kernels PUBLIC lorafleet_adapter PRIVATE hwy::hwy ${GLOO})

if(LORAFLEET_CUDA)
  add_subdirectory(cuda)
else()
  target_sources(lorafleet_kernels PRIVATE no_cuda.cpp)
endif()
