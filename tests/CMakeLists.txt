find_package(GTest REQUIRED)
include(GoogleTest)

# tests/FOLDER/*.cpp becomes FOLDER_tests. Tools that the Python tests drive have their own CMakeLists.txt.
foreach(folder ${folders} fuzz simulation)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(sources AND TARGET lorafleet_${folder})
    add_executable(${folder}_tests ${sources})
    target_link_libraries(${folder}_tests PRIVATE lorafleet_${folder} GTest::gmock GTest::gtest_main)
    # Test bodies compile in half the time this way; the code under test keeps its own level.
    target_compile_options(${folder}_tests PRIVATE -O0)
    unite(${folder}_tests)
    add_test(NAME ${folder} COMMAND ${folder}_tests)
  endif()
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()

target_link_libraries(model_tests PRIVATE lorafleet_hub)

if(LORAFLEET_CUDA)
  add_subdirectory(emulator)
endif()
