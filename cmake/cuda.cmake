# The CUDA back end, or without nvcc one that says what is missing.

# The tests build the same lists for the host.
file(GLOB TILEMUL_CUDA_SOURCES CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cuda/runtime/*.cpp)
file(GLOB TILEMUL_CUDA_KERNELS CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cuda/kernels/*.cu)
file(GLOB TILEMUL_TENSOR_KERNELS ${PROJECT_SOURCE_DIR}/src/cuda/kernels/*float16.cu
  ${PROJECT_SOURCE_DIR}/src/cuda/kernels/bands.cu)

set(TILEMUL_HAS_CUDA OFF)
string(TOUPPER "${TILEMUL_CUDA}" wanted)
if(wanted AND NOT (wanted STREQUAL "AUTO" AND CMAKE_CROSSCOMPILING))
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    enable_language(CUDA)
  endif()
  if(CMAKE_CUDA_COMPILER_ID STREQUAL "NVIDIA" AND CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12
      AND CMAKE_VERSION VERSION_GREATER_EQUAL 3.25.2)
    set(TILEMUL_HAS_CUDA ON)
  elseif(NOT wanted STREQUAL "AUTO")
    message(FATAL_ERROR "TILEMUL_CUDA needs CMake 3.25.2, and nvcc 12 or later on the PATH or named by CUDACXX.")
  endif()
endif()
if(NOT TILEMUL_HAS_CUDA)
  target_sources(tilemul PRIVATE src/cuda/absent.cpp)
  return()
endif()

find_package(CUDAToolkit REQUIRED)
# Nothing here is newer than sm_80, so one PTX serves all, and later GPUs compile it as they load it.
set(TILEMUL_CUDA_TARGETS "sm_80;sm_90;compute_80" CACHE STRING "The GPUs to build for")
list(JOIN TILEMUL_CUDA_TARGETS "," codes)
list(JOIN TILEMUL_CUDA_TARGETS " " names)
target_sources(tilemul PRIVATE ${TILEMUL_CUDA_SOURCES} ${TILEMUL_CUDA_KERNELS})
set_source_files_properties(${PROJECT_SOURCE_DIR}/src/cuda/runtime/runtime.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
  COMPILE_DEFINITIONS TILEMUL_CUDA_TARGETS="${names}")
set_target_properties(tilemul PROPERTIES CUDA_STANDARD 20 CUDA_ARCHITECTURES OFF CUDA_RUNTIME_LIBRARY None
  CUDA_COMPILER_LAUNCHER "${CMAKE_CUDA_COMPILER_LAUNCHER}")
target_compile_options(tilemul PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-Xfatbin=-compress-all;--generate-code=arch=compute_80,code=[${codes}]>")
# Linked statically, so that the library loads where there is no driver and no toolkit.
target_link_libraries(tilemul PRIVATE CUDA::cudart_static)

# They then take a quarter of the time.
if(TILEMUL_HASTY_CUDA AND CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  set_property(SOURCE ${TILEMUL_CUDA_KERNELS} APPEND PROPERTY COMPILE_OPTIONS --Ofast-compile=max)
endif()

# Another version of nvcc may spill where ours does not, which is no reason to refuse a user's build.
if(TILEMUL_REFUSE_SPILLS)
  set_source_files_properties(${TILEMUL_TENSOR_KERNELS} PROPERTIES COMPILE_OPTIONS
    "--ptxas-options=--warn-on-spills,--warn-on-local-memory-usage,--warning-as-error")
endif()
