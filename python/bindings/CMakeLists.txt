find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_core PRIVATE tilemul)
target_compile_options(_core PRIVATE ${TILEMUL_WARNINGS})
target_precompile_headers(_core PRIVATE bindings.hpp)
target_include_directories(_core PRIVATE ${PROJECT_SOURCE_DIR}/src)
add_custom_command(TARGET _core POST_BUILD
  COMMAND ${Python_EXECUTABLE} -m nanobind.stubgen -q -m _core -i $<TARGET_FILE_DIR:_core> -o _core.pyi)
install(TARGETS _core LIBRARY DESTINATION tilemul COMPONENT python)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_core.pyi DESTINATION tilemul COMPONENT python)

# The copy keeps the name libgomp.so.1, which auditwheel would change. A process then loads either
# this copy or PyTorch's, and both run on the same threads.
if(TILEMUL_CARRY_LIBGOMP)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libgomp.so.1
    OUTPUT_VARIABLE libgomp OUTPUT_STRIP_TRAILING_WHITESPACE)
  file(REAL_PATH ${libgomp} libgomp)
  install(FILES ${libgomp} RENAME libgomp.so.1 DESTINATION tilemul/lib COMPONENT python)
  install(FILES libgomp-notice.txt DESTINATION tilemul/lib COMPONENT python)
  set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/lib)
endif()

# The same bindings on the emulator of a GPU, for tests/python/cuda.
if(TARGET cuda_emulator)
  nanobind_add_module(emulated_core NOMINSIZE NB_SUPPRESS_WARNINGS $<TARGET_OBJECTS:_core>)
  target_link_libraries(emulated_core PRIVATE cuda_emulator)
  set_target_properties(emulated_core PROPERTIES SUFFIX .so LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()
