# The CUDA back end, built for the host. These objects define all that the library's own back end
# does, so the linker leaves that out of whatever links them.
add_library(cuda_emulator OBJECT fiber.cpp runtime.cpp thread_block.cpp warp.cpp
  ${TILEMUL_CUDA_SOURCES} ${TILEMUL_CUDA_KERNELS})
target_include_directories(cuda_emulator BEFORE PUBLIC include .. ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(cuda_emulator PUBLIC tilemul)
target_compile_definitions(cuda_emulator PRIVATE TILEMUL_CUDA_TARGETS="an emulator")
target_compile_options(cuda_emulator PRIVATE ${TILEMUL_WARNINGS})
set_target_properties(cuda_emulator PROPERTIES POSITION_INDEPENDENT_CODE ON)

# Less optimisation saves more time in building these than it costs in running them.
set_source_files_properties(${TILEMUL_CUDA_KERNELS} PROPERTIES LANGUAGE CXX
  COMPILE_OPTIONS "$<$<CONFIG:Release>:-O1>;-fno-strict-aliasing;-Wno-unknown-pragmas;$<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>")
# The same templates are instrumented for float16.
file(GLOB twins ${PROJECT_SOURCE_DIR}/src/cuda/kernels/*bfloat16.cu)
set_property(SOURCE ${twins} APPEND PROPERTY COMPILE_OPTIONS ${TILEMUL_UNSANITIZED})
# The imitated hardware checks its own accesses, and a sanitizer must not see a switch half done.
set_source_files_properties(fiber.cpp warp.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-sanitize=all;-U_GLIBCXX_ASSERTIONS")
