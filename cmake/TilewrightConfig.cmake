include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/Isl.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/TilewrightTargets.cmake)
