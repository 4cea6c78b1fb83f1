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
foreach(folder config http text model monitoring messages kernels gateway scheduler worker sdk cli)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()

if(LORAFLEET_TESTS)
  enable_testing()
  add_subdirectory(tests)
  if(EXISTS ${PROJECT_SOURCE_DIR}/bench/CMakeLists.txt)
    add_subdirectory(bench)
  endif()
endif()

include(cmake/packaging.cmake OPTIONAL)
