# The float64 loops would take minutes at the tests' own optimization level.
set_source_files_properties(reference.cpp reference_sampling.cpp reference_variants.cpp table.cpp
  TARGET_DIRECTORY kernels_tests PROPERTIES COMPILE_OPTIONS -O2)
