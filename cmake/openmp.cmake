# OpenMP lets the library share its threads with the program. Without it, the library starts its own.

set(TILEMUL_HAS_OPENMP OFF)
if(NOT TILEMUL_OPENMP)
  return()
endif()

find_package(OpenMP COMPONENTS CXX)
string(TOUPPER "${TILEMUL_OPENMP}" wanted)
if(OpenMP_CXX_FOUND)
  set(TILEMUL_HAS_OPENMP ON)
  target_link_libraries(tilemul PRIVATE OpenMP::OpenMP_CXX)
elseif(wanted STREQUAL "AUTO")
  message(STATUS "OpenMP was not found, so tilemul will start threads of its own.")
else()
  message(FATAL_ERROR "OpenMP was not found. Clang needs libomp for it.")
endif()
