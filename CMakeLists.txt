cmake_minimum_required(VERSION 3.25)
project(tilemul VERSION 0.1.0 LANGUAGES CXX DESCRIPTION "Block-sparse matrix products")

option(TILEMUL_OPENMP "Run on threads through OpenMP" ON)
set(TILEMUL_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO for wherever nvcc is found")
option(TILEMUL_PYTHON "Build the Python module" OFF)
option(TILEMUL_MPI "Build tilemul::mpi" OFF)
option(TILEMUL_ZOLTAN "Build tilemul::zoltan, and with it tilemul::mpi" OFF)
option(TILEMUL_TESTS "Build the C++ tests" OFF)
option(TILEMUL_FUZZERS "Build the fuzzers of the file readers, with Clang" OFF)
option(TILEMUL_BENCHMARKS "Build the benchmark's C++ contenders" OFF)
option(TILEMUL_REFUSE_SPILLS "Fail if a tensor-core kernel leaves its registers" OFF)
option(TILEMUL_INSTALL "Install the C++ library" ${PROJECT_IS_TOP_LEVEL})

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(TILEMUL_WARNINGS -Wall -Wextra -Wshadow)

include(GNUInstallDirs)

add_library(tilemul
  src/api/attention.cpp
  src/api/buffers.cpp
  src/api/devices.cpp
  src/api/distributed.cpp
  src/api/operands.cpp
  src/api/plan.cpp
  src/api/plan_cache.cpp
  src/api/products.cpp
  src/api/softmax.cpp
  src/api/trials.cpp
  src/cpu/agenda.cpp
  src/cpu/attention/backward.cpp
  src/cpu/attention/forward.cpp
  src/cpu/attention/tiles.cpp
  src/cpu/column_softmax.cpp
  src/cpu/layout.cpp
  src/cpu/machine.cpp
  src/cpu/peak.cpp
  src/cpu/product.cpp
  src/cpu/product_run.cpp
  src/cpu/sampled.cpp
  src/cpu/sampled_run.cpp
  src/cpu/softmax.cpp
  src/cpu/stacks.cpp
  src/cpu/store.cpp
  src/cpu/team.cpp
  src/cpu/values.cpp
  src/cpu/workspace.cpp
  src/distributed/agreement.cpp
  src/distributed/collective.cpp
  src/distributed/directory.cpp
  src/distributed/local_rows.cpp
  src/distributed/part.cpp
  src/distributed/product.cpp
  src/distributed/report.cpp
  src/distributed/route.cpp
  src/distributed/selection.cpp
  src/distributed/share.cpp
  src/io/files.cpp
  src/io/line_window.cpp
  src/io/mask_text.cpp
  src/io/matrix_market.cpp
  src/io/plan_file.cpp
  src/io/smtx.cpp
  src/io/storage.cpp
  src/io/text.cpp
  src/matrix/array.cpp
  src/matrix/attention_patterns.cpp
  src/matrix/block_matrix.cpp
  src/matrix/covering.cpp
  src/matrix/entry_order.cpp
  src/matrix/grid.cpp
  src/matrix/overlap.cpp
  src/matrix/pattern.cpp
  src/matrix/random_pattern.cpp
  src/matrix/support.cpp
  src/matrix/types.cpp
  src/partition/balance.cpp
  src/partition/coarsen.cpp
  src/partition/even_out.cpp
  src/partition/multilevel.cpp
  src/partition/partitioner.cpp
  src/partition/refine.cpp
  src/plan/block_choice.cpp
  src/plan/cost.cpp
  src/plan/frame.cpp
  src/plan/gpu_tiling.cpp
  src/plan/homes.cpp
  src/plan/methods/block.cpp
  src/plan/methods/block_group2.cpp
  src/plan/methods/block_naive.cpp
  src/plan/methods/chunks.cpp
  src/plan/methods/regrouped.cpp
  src/plan/methods/rows.cpp
  src/plan/methods/static.cpp
  src/plan/methods/strip.cpp
  src/plan/methods/stripv0.cpp
  src/plan/methods/teams.cpp
  src/plan/methods/thread_blocks.cpp
  src/plan/partition_rows.cpp
  src/plan/passes.cpp
  src/plan/planner.cpp
  src/plan/problem.cpp
  src/plan/routing.cpp
  src/plan/runs.cpp
  src/plan/schedule.cpp
  src/plan/slice.cpp
  src/plan/space.cpp
  src/plan/target.cpp
  src/plan/tiling.cpp
  src/plan/validate.cpp
  src/support/messages.cpp
  src/support/pages.cpp
  src/support/progress.cpp
  src/support/system_load.cpp
  src/support/threads.cpp)
add_library(tilemul::tilemul ALIAS tilemul)
target_compile_features(tilemul PUBLIC cxx_std_20)
target_compile_options(tilemul PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${TILEMUL_WARNINGS}>")
target_compile_definitions(tilemul PRIVATE TILEMUL_VERSION="${PROJECT_VERSION}")
target_include_directories(tilemul
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE src)
set_target_properties(tilemul PROPERTIES POSITION_INDEPENDENT_CODE ON)
include(cmake/kernels.cmake)
include(cmake/cuda.cmake)

# Other builds share their objects through a compiler cache instead, which this would defeat.
if(CMAKE_BUILD_TYPE STREQUAL Sanitize)
  target_precompile_headers(tilemul PRIVATE <algorithm> <map> <sstream> <tilemul/tilemul.hpp>)
endif()

# A parent project without a build type would otherwise get an unoptimised library.
target_compile_options(tilemul PRIVATE $<$<CONFIG:>:-O2>)

find_package(Threads REQUIRED)
target_link_libraries(tilemul PRIVATE Threads::Threads)
if(TILEMUL_OPENMP)
  find_package(OpenMP COMPONENTS CXX)
  if(NOT OpenMP_CXX_FOUND)
    message(FATAL_ERROR "OpenMP was not found. Install it (libomp for Clang), or configure with "
                        "-DTILEMUL_OPENMP=OFF to run on one thread.")
  endif()
  target_link_libraries(tilemul PRIVATE OpenMP::OpenMP_CXX)
endif()

if(TILEMUL_MPI OR TILEMUL_ZOLTAN)
  set(TILEMUL_MPI ON)
  include(cmake/mpi.cmake)
endif()
if(TILEMUL_ZOLTAN)
  include(cmake/zoltan.cmake)
endif()
if(TILEMUL_INSTALL)
  include(cmake/install.cmake)
endif()
if(TILEMUL_PYTHON)
  add_subdirectory(python/bindings)
endif()
if(TILEMUL_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
if(TILEMUL_FUZZERS)
  enable_testing()
  add_subdirectory(tests/fuzz)
endif()
if(TILEMUL_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()
