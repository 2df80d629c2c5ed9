# Only an instruction set's own files get its flags.

set(TILEMUL_AVX2_FLAGS -mavx2 -mfma -mf16c)
set(TILEMUL_AVX512_FLAGS ${TILEMUL_AVX2_FLAGS} -mavx512f -mavx512bw -mavx512dq -mavx512vl)

# Kernels keep their sums in registers only when optimised, whatever the build type. The compiler's
# own vectoriser would turn their scalar loads into slower gathers.
set(TILEMUL_KERNEL_FLAGS -O2 -fno-tree-vectorize -ffp-contract=fast)
# Tracking the scope of each inlined register tile is very slow to compile.
list(APPEND TILEMUL_KERNEL_FLAGS $<$<CONFIG:Sanitize>:-fno-sanitize-address-use-after-scope>)

# Even so, each instruction set takes minutes under the sanitizers, for the same templates.
option(TILEMUL_SANITIZE_ALL_KERNELS "Sanitize the kernels of every instruction set, not only of one" OFF)
if(CMAKE_BUILD_TYPE STREQUAL Sanitize AND NOT TILEMUL_SANITIZE_ALL_KERNELS)
  set(TILEMUL_UNSANITIZED -fno-sanitize=all -O1 -g0)
endif()

set(TILEMUL_ONLY_ISA "" CACHE STRING "Build only one kind of vectors: portable, avx2, avx512 or neon")
if(NOT TILEMUL_ONLY_ISA MATCHES "^(portable|avx2|avx512|neon)?$")
  message(FATAL_ERROR "TILEMUL_ONLY_ISA is ${TILEMUL_ONLY_ISA}; expected portable, avx2, avx512 or neon.")
endif()

function(tilemul_add_kernels name vectors)
  if(TILEMUL_ONLY_ISA AND NOT TILEMUL_ONLY_ISA STREQUAL vectors)
    return()
  endif()
  string(TOUPPER TILEMUL_HAS_${vectors} macro)
  set_property(SOURCE ${PROJECT_SOURCE_DIR}/src/cpu/model/machine.cpp APPEND PROPERTY COMPILE_DEFINITIONS ${macro})
  file(GLOB source ${PROJECT_SOURCE_DIR}/src/cpu/model/isa/${name}.cpp ${PROJECT_SOURCE_DIR}/src/cpu/model/isa/${name}_*.cpp)
  target_sources(tilemul PRIVATE ${source})
  set_source_files_properties(${source} PROPERTIES SKIP_PRECOMPILE_HEADERS ON
    COMPILE_OPTIONS "${TILEMUL_KERNEL_FLAGS};${ARGN}")
endfunction()

# Asked of the compiler, so that cross builds are right.
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" TILEMUL_X86_64)
check_cxx_symbol_exists(__aarch64__ "" TILEMUL_AARCH64)

# Without fused multiply-adds, int8 gives the same bits with every instruction set.
function(tilemul_add_int8_kernels name)
  tilemul_add_kernels(int8_${name} ${ARGN} -ffp-contract=off)
endfunction()

tilemul_add_kernels(portable portable ${TILEMUL_UNSANITIZED})
tilemul_add_int8_kernels(portable portable ${TILEMUL_UNSANITIZED})
if(TILEMUL_X86_64)
  set(TILEMUL_SANITIZED_ISA avx2)
  tilemul_add_kernels(avx2 avx2 ${TILEMUL_AVX2_FLAGS})
  tilemul_add_kernels(avx512 avx512 ${TILEMUL_AVX512_FLAGS} ${TILEMUL_UNSANITIZED})
  tilemul_add_kernels(avx512bf16 avx512 ${TILEMUL_AVX512_FLAGS} -mavx512bf16 ${TILEMUL_UNSANITIZED})
  tilemul_add_kernels(amx avx512 ${TILEMUL_AVX512_FLAGS} ${TILEMUL_UNSANITIZED})
  tilemul_add_int8_kernels(avx2 avx2 ${TILEMUL_AVX2_FLAGS})
  tilemul_add_int8_kernels(avxvnni avx2 ${TILEMUL_AVX2_FLAGS} ${TILEMUL_UNSANITIZED})
  tilemul_add_int8_kernels(avx512 avx512 ${TILEMUL_AVX512_FLAGS} ${TILEMUL_UNSANITIZED})
  tilemul_add_int8_kernels(avx512vnni avx512 ${TILEMUL_AVX512_FLAGS} -mavx512vnni ${TILEMUL_UNSANITIZED})
elseif(TILEMUL_AARCH64)
  tilemul_add_kernels(neon neon)
  tilemul_add_int8_kernels(neon neon)
  tilemul_add_int8_kernels(neondot neon -march=armv8.2-a+dotprod)
endif()
set_source_files_properties(${PROJECT_SOURCE_DIR}/src/cpu/model/machine.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
