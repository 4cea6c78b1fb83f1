cmake_minimum_required(VERSION 3.25)
project(lorafleet VERSION 0.1.0 LANGUAGES CXX)

option(LORAFLEET_SERVER "Build the server, and not the C++ SDK alone" ${PROJECT_IS_TOP_LEVEL})
if(NOT LORAFLEET_SERVER)
  add_subdirectory(sdk)
  return()
endif()

# Cap'n Proto's CMake package needs C.
enable_language(C)

option(LORAFLEET_CUDA "Build the CUDA back end" OFF)
option(LORAFLEET_TESTS "Build the tests and benchmarks" ON)

include(cmake/toolchain.cmake)
include(cmake/sanitizers.cmake)
include(cmake/folders.cmake)

# Lowest first: a folder includes only those before it.
set(folders base config http text formats images model adapter hub monitoring messages kernels gateway scheduler worker sdk cli)
foreach(folder ${folders})
  add_subdirectory(${folder})
endforeach()

if(LORAFLEET_TESTS)
  enable_testing()
  add_subdirectory(bench)
  add_subdirectory(tests)
endif()

include(cmake/packaging.cmake)
