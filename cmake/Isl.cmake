# Defines Tilewright::isl, for this build and for users of the installed package.
find_library(ISL_LIBRARY isl)
find_path(ISL_INCLUDE_DIR isl/set.h)
if(NOT ISL_LIBRARY OR NOT ISL_INCLUDE_DIR)
  message(FATAL_ERROR "Tilewright needs isl 0.23 or later, and its headers: on Debian, libisl-dev")
endif()
if(NOT TARGET Tilewright::isl)
  add_library(Tilewright::isl UNKNOWN IMPORTED)
  set_target_properties(Tilewright::isl PROPERTIES IMPORTED_LOCATION ${ISL_LIBRARY}
                                                   INTERFACE_INCLUDE_DIRECTORIES ${ISL_INCLUDE_DIR})
endif()
