cmake_minimum_required(VERSION 3.20)
project(Ranks LANGUAGES CXX)

find_package(Tilewright 0.1 REQUIRED)
find_library(KERNELS ring PATHS ${EXPORTED} REQUIRED)
add_executable(ranks main.cpp)
target_include_directories(ranks PRIVATE ${EXPORTED})
target_link_libraries(ranks PRIVATE Tilewright::tilewright ${KERNELS})
