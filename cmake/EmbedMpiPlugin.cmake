# Puts the C that a user's mpicc compiles into the library, as text.
set(plugin ${PROJECT_SOURCE_DIR}/src/runtime/comm/mpi_plugin)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${plugin}.h ${plugin}.c)
file(READ ${plugin}.h header)
file(READ ${plugin}.c source)
file(CONFIGURE OUTPUT generated/mpi_plugin_text.h @ONLY CONTENT [[
constexpr const char* kMpiPluginHeader = R"file(@header@)file";
constexpr const char* kMpiPluginSource = R"file(@source@)file";
]])
set_source_files_properties(src/runtime/comm/mpi.cpp
                            PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/generated)
