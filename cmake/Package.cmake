# What `cmake --install` puts in place for find_package(Tilewright).
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Tilewright)
set_target_properties(tilewright_api PROPERTIES EXPORT_NAME tilewright)
set_target_properties(tilewright PROPERTIES EXPORT_NAME internal)
install(TARGETS tilewright_api tilewright EXPORT Tilewright
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT Tilewright NAMESPACE Tilewright:: FILE TilewrightTargets.cmake
        DESTINATION ${package_folder})

write_basic_package_version_file(TilewrightConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/TilewrightConfig.cmake cmake/Isl.cmake
              ${PROJECT_BINARY_DIR}/TilewrightConfigVersion.cmake
        DESTINATION ${package_folder})
