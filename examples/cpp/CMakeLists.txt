cmake_minimum_required(VERSION 3.20)
project(Example LANGUAGES CXX)

find_package(Tilewright 0.1 REQUIRED)
add_executable(example main.cpp)
target_link_libraries(example PRIVATE Tilewright::tilewright)
add_executable(layer layer.cpp)
target_link_libraries(layer PRIVATE Tilewright::tilewright)
