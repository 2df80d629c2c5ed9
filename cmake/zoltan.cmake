find_path(ZOLTAN_INCLUDE_DIR zoltan.h PATH_SUFFIXES trilinos)
find_library(ZOLTAN_LIBRARY NAMES trilinos_zoltan zoltan)
if(NOT (ZOLTAN_INCLUDE_DIR AND ZOLTAN_LIBRARY))
  message(FATAL_ERROR "TILEMUL_ZOLTAN needs Zoltan: on Debian, libtrilinos-zoltan-dev.")
endif()

add_library(tilemul_zoltan src/distributed/zoltan/phg.cpp src/distributed/zoltan/spread.cpp
  src/distributed/zoltan/whole.cpp)
add_library(tilemul::zoltan ALIAS tilemul_zoltan)
set_target_properties(tilemul_zoltan PROPERTIES EXPORT_NAME zoltan POSITION_INDEPENDENT_CODE ON)
target_compile_options(tilemul_zoltan PRIVATE ${TILEMUL_WARNINGS})
target_include_directories(tilemul_zoltan PRIVATE src)
target_include_directories(tilemul_zoltan SYSTEM PRIVATE ${ZOLTAN_INCLUDE_DIR})
target_link_libraries(tilemul_zoltan PUBLIC tilemul_mpi PRIVATE ${ZOLTAN_LIBRARY})
