# An application of the C++ SDK. It takes an installed one, or with -DLORAFLEET_GIT_URL=URL builds its own.
cmake_minimum_required(VERSION 3.25)
project(tour LANGUAGES CXX)

if(LORAFLEET_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(lorafleet GIT_REPOSITORY ${LORAFLEET_GIT_URL} GIT_TAG main)
  FetchContent_MakeAvailable(lorafleet)
else()
  find_package(lorafleet 0.1 REQUIRED)
endif()

add_executable(tour tour.cpp)
target_link_libraries(tour PRIVATE lorafleet::sdk)
