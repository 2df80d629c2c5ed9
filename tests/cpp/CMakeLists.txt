include(FetchContent)
include(GoogleTest)

# The system's GoogleTest if it is there, or else a download.
# TILEMUL_GTEST_SOURCE builds one instead, as cross builds must.
set(TILEMUL_GTEST_SOURCE "" CACHE PATH "A GoogleTest source tree to build")
if(TILEMUL_GTEST_SOURCE)
  FetchContent_Declare(GTest SOURCE_DIR ${TILEMUL_GTEST_SOURCE} SYSTEM)
else()
  FetchContent_Declare(GTest SYSTEM
    URL https://github.com/google/googletest/releases/download/v1.15.2/googletest-1.15.2.tar.gz
    URL_HASH SHA256=7b42b4d6ed48810c5362c265a17faebe90dc2373c885e5216439d37927f02926
    FIND_PACKAGE_ARGS)
endif()
set(INSTALL_GTEST OFF)
set(BUILD_GMOCK OFF)
FetchContent_MakeAvailable(GTest)

add_library(test_support OBJECT support/attention_reference.cpp support/backend.cpp support/checks.cpp
  support/generators.cpp support/reference.cpp support/tensor.cpp)
target_link_libraries(test_support PUBLIC tilemul GTest::gtest_main)
target_compile_options(test_support PUBLIC ${TILEMUL_WARNINGS})
# For std::jthread, before libc++ 20.
target_compile_definitions(test_support PUBLIC _LIBCPP_ENABLE_EXPERIMENTAL)
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR}/src .)

target_precompile_headers(test_support PRIVATE <gtest/gtest.h> <tilemul/tilemul.hpp>)
# With every check in them, the references would take most of a sanitized run.
target_compile_options(test_support PRIVATE "$<$<CONFIG:Sanitize>:-O2;-fno-sanitize=undefined;-U_GLIBCXX_ASSERTIONS>")

# Tests take longer to compile than to run, but for the references, which are in test_support.
function(tilemul_compile_quickly target)
  target_compile_options(${target} PRIVATE -O0)
  if(target STREQUAL shared_tests)
    target_precompile_headers(${target} PRIVATE <gtest/gtest.h> <tilemul/tilemul.hpp>)
  else()
    target_precompile_headers(${target} REUSE_FROM shared_tests)
  endif()
endfunction()

function(tilemul_add_test_objects name)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PUBLIC test_support)
  tilemul_compile_quickly(${name})
endfunction()

# What every back end must pass, and what links it to the CPU's.
tilemul_add_test_objects(shared_tests attention_mask_test.cpp attention_test.cpp fault_test.cpp
  grouped_test.cpp product_test.cpp selection_test.cpp softmax_test.cpp)
tilemul_add_test_objects(kernel_tests kernel_test.cpp)
tilemul_add_test_objects(cpu_backends support/cpu_backends.cpp)
tilemul_add_test_objects(distributed_samples distributed/samples.cpp)
tilemul_add_test_objects(distributed_tests distributed/error_test.cpp distributed/product_test.cpp)
tilemul_add_test_objects(thread_ranks distributed/thread_ranks.cpp)

# These would repeat the same executors on kernels that are not instrumented, or counts of bytes.
if(TILEMUL_UNSANITIZED)
  string(JOIN : left_out */portable */portable_* */avx512 */avx512_* */avx512bf16_float* */amx_float*
    LongUse.* *StaysBelow*)
endif()

function(tilemul_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "FILTER" "SOURCES;OBJECTS")
  add_executable(${name} ${test_SOURCES})
  target_link_libraries(${name} PRIVATE ${test_OBJECTS} test_support)
  tilemul_compile_quickly(${name})
  if(NOT CMAKE_BUILD_TYPE STREQUAL Sanitize)
    gtest_discover_tests(${name} TEST_FILTER ${test_FILTER}* TEST_PREFIX ${name}. DISCOVERY_MODE PRE_TEST
      DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES PROPERTIES TIMEOUT 900)
    return()
  endif()
  # A sanitized process takes longer to start than most tests take, so each runs a share of them.
  foreach(shard RANGE 3)
    add_test(NAME ${name}.${shard} COMMAND ${name} --gtest_brief=1 --gtest_filter=${test_FILTER}*-${left_out})
    set_tests_properties(${name}.${shard} PROPERTIES TIMEOUT 1800
      ENVIRONMENT "GTEST_TOTAL_SHARDS=4;GTEST_SHARD_INDEX=${shard}")
  endforeach()
endfunction()

tilemul_add_test(tests OBJECTS shared_tests kernel_tests cpu_backends distributed_samples distributed_tests
  thread_ranks SOURCES
  algebra_test.cpp
  cache_test.cpp
  complex_test.cpp
  cpu_fault_test.cpp
  effort_test.cpp
  elements_test.cpp
  error_test.cpp
  int8_test.cpp
  io_test.cpp
  load_test.cpp
  matrix_test.cpp
  method_test.cpp norm_test.cpp
  overlap_test.cpp
  partition_test.cpp
  reference_test.cpp
  report_test.cpp
  safetensors_test.cpp
  saved_plan_test.cpp
  schedule_test.cpp
  supernode_test.cpp
  types_test.cpp)

# The linker keeps the first copy of an inline function, which should not be the tests' unoptimised one.
if(NOT BUILD_SHARED_LIBS AND CMAKE_SYSTEM_NAME STREQUAL Linux)
  target_link_options(tests PRIVATE LINKER:--whole-archive,$<TARGET_FILE:tilemul>,--no-whole-archive)
endif()

set_property(SOURCE safetensors_test.cpp PROPERTY COMPILE_DEFINITIONS
  TILEMUL_SAVED_FILES="${PROJECT_SOURCE_DIR}/tests/python/saved")
if(nlohmann_json_FOUND)
  set_property(SOURCE safetensors_test.cpp APPEND PROPERTY COMPILE_DEFINITIONS TILEMUL_HAS_JSON)
endif()

# A program of its own, so that a build with ThreadSanitizer is short.
tilemul_add_test(thread_tests OBJECTS cpu_backends SOURCES thread_test.cpp)

tilemul_add_test_objects(cuda_tests EXCLUDE_FROM_ALL cuda/band_test.cpp cuda/kernel_test.cpp cuda/workload.cpp)
set(cuda_callers cuda/manners_test.cpp support/cuda_backend.cpp)
# Sanitized, the emulator takes minutes, so it waits for TILEMUL_SANITIZE_ALL_KERNELS.
if(NOT BUILD_SHARED_LIBS AND NOT CMAKE_CROSSCOMPILING AND NOT TILEMUL_UNSANITIZED)
  add_subdirectory(emulator)
  tilemul_add_test(emulated_cuda_tests FILTER */cuda*:Observed.*:Planted.
    OBJECTS cuda_emulator shared_tests cuda_tests
    SOURCES ${cuda_callers} emulator/observed_test.cpp emulator/planted_test.cpp)
endif()
# For `make test-gpu`. It is built wherever it can be, but is no test of ctest's.
if(TILEMUL_HAS_CUDA)
  add_executable(gpu_tests ${cuda_callers})
  target_link_libraries(gpu_tests PRIVATE test_support shared_tests cuda_tests CUDA::cudart_static)
endif()

# It replaces operator new, so it gets a program of its own.
tilemul_add_test(memory_tests OBJECTS cpu_backends distributed_samples thread_ranks
  SOURCES distributed/memory_test.cpp failure_test.cpp memory_test.cpp support/allocations.cpp)

function(tilemul_add_mpi_test program ranks)
  set(name ${program}_on_${ranks}_ranks)
  add_test(NAME ${name} COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks} $<TARGET_FILE:${program}>
    --gtest_brief=1)
  # Open MPI must be told to run in a container: as root, on few cores, through shared memory.
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 PROCESSORS ${ranks} ENVIRONMENT
    "OMPI_ALLOW_RUN_AS_ROOT=1;OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1;OMPI_MCA_rmaps_base_oversubscribe=1;OMPI_MCA_btl=self,vader;OMPI_MCA_plm=isolated;OMP_NUM_THREADS=1")
endfunction()

if(TILEMUL_MPI)
  add_executable(mpi_tests distributed/mpi_test.cpp)
  target_link_libraries(mpi_tests PRIVATE test_support cpu_backends distributed_samples distributed_tests tilemul::mpi)
  tilemul_add_mpi_test(mpi_tests 4)
endif()
if(TILEMUL_ZOLTAN)
  add_executable(zoltan_tests zoltan_test.cpp)
  target_link_libraries(zoltan_tests PRIVATE test_support cpu_backends distributed_samples tilemul::zoltan)
  foreach(ranks 1 2 3)
    tilemul_add_mpi_test(zoltan_tests ${ranks})
  endforeach()
endif()

# This object defines the bfloat16 kernels and the CPU's features, so the linker leaves the library's own out.
if(TILEMUL_X86_64 AND NOT BUILD_SHARED_LIBS AND NOT TILEMUL_UNSANITIZED)
  tilemul_add_test(emulated_bf16_tests FILTER */Kernel.*/avx512bf16*:*/Pro*/avx512bf16
    OBJECTS shared_tests kernel_tests cpu_backends SOURCES support/emulated_bf16.cpp)
  set_source_files_properties(support/emulated_bf16.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
    COMPILE_OPTIONS "${TILEMUL_KERNEL_FLAGS};${TILEMUL_AVX512_FLAGS};${TILEMUL_UNSANITIZED}")
endif()

include(docs.cmake)

# A weak symbol in a kernel object could replace a function of the same name that other files call.
add_test(NAME kernels_export_no_code
  COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=$<FILTER:$<TARGET_OBJECTS:tilemul>,INCLUDE,/cpu/model/isa/>"
          -P ${CMAKE_CURRENT_SOURCE_DIR}/support/no_exported_code.cmake)
