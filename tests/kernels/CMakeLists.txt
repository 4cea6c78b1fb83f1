# The float64 loops would take minutes at the tests' own optimization level.
file(GLOB loops CONFIGURE_DEPENDS reference*.cpp)
set_source_files_properties(${loops} random_quantized.cpp table.cpp
  TARGET_DIRECTORY kernels_tests PROPERTIES COMPILE_OPTIONS -O2)
