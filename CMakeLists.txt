cmake_minimum_required(VERSION 3.20)
file(STRINGS python/tilewright/_version.py version REGEX "^__version__")
string(REGEX MATCH "[0-9]+(\\.[0-9]+)+" version "${version}")
project(Tilewright VERSION ${version} LANGUAGES CXX)

option(TILEWRIGHT_TESTS "Build the C++ tests" OFF)
option(TILEWRIGHT_PYTHON "Build the Python module" OFF)
option(TILEWRIGHT_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()
find_package(Threads REQUIRED)
find_package(fmt 9 REQUIRED)
include(cmake/Isl.cmake)
include(cmake/EmbedMpiPlugin.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
file(GLOB_RECURSE api_sources CONFIGURE_DEPENDS src/api/*.cpp src/graph/*.cpp src/ops/*.cpp)
list(REMOVE_ITEM sources ${api_sources})
add_library(tilewright STATIC ${sources})
target_include_directories(tilewright PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>)
target_include_directories(
  tilewright SYSTEM PRIVATE $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_options(tilewright PUBLIC -Wall -Wextra)
target_link_libraries(tilewright PUBLIC Threads::Threads ${CMAKE_DL_LIBS} PRIVATE Tilewright::isl)
include(cmake/RuntimeCore.cmake)
if(TILEWRIGHT_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_compile_options(tilewright PUBLIC ${sanitizers})
  target_link_options(tilewright PUBLIC ${sanitizers})
  # Most code takes longer to optimise than to run, but the tests spend minutes in the simulator.
  file(GLOB simulator_sources src/sim/*.cpp)
  set_source_files_properties(${simulator_sources} PROPERTIES COMPILE_OPTIONS -O1)
endif()

# The public C++ API, and the operations that are written with it. Its users see neither the
# compiler's headers nor its warning flags.
add_library(tilewright_api STATIC ${api_sources})
add_library(Tilewright::tilewright ALIAS tilewright_api)
target_include_directories(tilewright_api PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(tilewright_api PUBLIC cxx_std_20)
target_link_libraries(tilewright_api PRIVATE tilewright)
if(NOT SKBUILD)
  include(cmake/Package.cmake)
endif()

if(TILEWRIGHT_PYTHON)
  if(NOT SKBUILD AND NOT Python_EXECUTABLE AND EXISTS ${PROJECT_SOURCE_DIR}/.venv/bin/python)
    set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/.venv/bin/python)
  endif()
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
                                               ${SKBUILD_SABI_COMPONENT})
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  find_package(nanobind CONFIG REQUIRED)
  # DLPack's makers ship its header in this package, of which nothing else is used.
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "from importlib.metadata import distribution
print(distribution('apache-tvm-ffi').locate_file('tvm_ffi/include'))"
    OUTPUT_VARIABLE dlpack_folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

  file(GLOB binding_sources CONFIGURE_DEPENDS python/bindings/*.cpp)
  # A domain of its own shares no types or exception handlers with other packages' modules.
  nanobind_add_module(_native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN tilewright
                      ${binding_sources})
  target_include_directories(_native SYSTEM PRIVATE ${dlpack_folder})
  target_link_libraries(_native PRIVATE tilewright_api tilewright)
  if(SKBUILD)
    install(TARGETS _native LIBRARY DESTINATION tilewright)
  else()
    # Beside the package's sources, so that PYTHONPATH=python finds it.
    set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY
                                             ${PROJECT_SOURCE_DIR}/python/tilewright)
  endif()
endif()

if(TILEWRIGHT_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
  add_executable(tilewright_tests ${test_sources})
  target_include_directories(tilewright_tests PRIVATE tests/cpp)
  target_compile_definitions(tilewright_tests PRIVATE TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
  target_compile_options(tilewright_tests PRIVATE -O0)
  target_link_libraries(tilewright_tests PRIVATE tilewright_api tilewright GTest::gmock
                                                 GTest::gtest_main)
  add_test(NAME cpp COMMAND tilewright_tests)
endif()

# With -DCMAKE_UNITY_BUILD=ON, each folder is one source, whose headers are read just once.
foreach(source ${sources} ${api_sources} ${binding_sources} ${test_sources})
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(RELATIVE_PATH folder)
  string(MAKE_C_IDENTIFIER ${folder} group)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()
get_directory_property(targets BUILDSYSTEM_TARGETS)
set_target_properties(${targets} PROPERTIES UNITY_BUILD_MODE GROUP)
