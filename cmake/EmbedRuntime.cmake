# Puts the C that exported libraries are built with into the compiler, as text.
file(GLOB runtime_files CONFIGURE_DEPENDS src/export/runtime/*.h include/tilewright/exported_team.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${runtime_files})

set(entries "")
foreach(path ${runtime_files})
  cmake_path(GET path FILENAME name)
  file(READ ${path} text)
  string(APPEND entries "{\"${name}\", R\"file(${text})file\"},\n")
endforeach()
file(CONFIGURE OUTPUT generated/runtime_files.inc CONTENT "@entries@" @ONLY)
set_source_files_properties(src/export/runtime_files.cpp
                            PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/generated)
