# The threads. Without OpenMP the library runs on one, or on the caller's own pool.

set(TILEMUL_HAS_OPENMP OFF)
if(NOT TILEMUL_OPENMP)
  return()
endif()

find_package(OpenMP COMPONENTS CXX)
string(TOUPPER "${TILEMUL_OPENMP}" wanted)
set(advice "Clang needs libomp for it; see docs/install.md.")
if(OpenMP_CXX_FOUND)
  set(TILEMUL_HAS_OPENMP ON)
  target_link_libraries(tilemul PRIVATE OpenMP::OpenMP_CXX)
elseif(wanted STREQUAL "AUTO")
  message(WARNING "OpenMP was not found, so tilemul will run on one thread. ${advice}")
else()
  message(FATAL_ERROR "OpenMP was not found. ${advice}")
endif()
