# The runtime's core is C. The library links it, and carries its text for exported libraries.
enable_language(C)
file(GLOB core_sources CONFIGURE_DEPENDS src/runtime/core/*.c)
file(GLOB core_headers CONFIGURE_DEPENDS src/runtime/core/*.h include/tilewright/exported_team.h)

target_sources(tilewright PRIVATE ${core_sources})
set_target_properties(tilewright PROPERTIES C_STANDARD 11 C_VISIBILITY_PRESET hidden)
set_source_files_properties(${core_sources} PROPERTIES COMPILE_DEFINITIONS _GNU_SOURCE
                                                       COMPILE_OPTIONS -O2)
set_source_files_properties(${core_sources} src/runtime/comm/team.cpp
                            PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/include/tilewright)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${core_sources} ${core_headers})
set(entries "")
foreach(path ${core_headers} ${core_sources})
  cmake_path(GET path FILENAME name)
  file(READ ${path} text)
  string(APPEND entries "{\"${name}\", R\"file(${text})file\"},\n")
endforeach()
file(CONFIGURE OUTPUT generated/runtime_files.inc CONTENT "@entries@" @ONLY)
set_source_files_properties(src/export/runtime_files.cpp
                            PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/generated)
