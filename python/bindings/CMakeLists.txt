find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS
  arrays.cpp attention.cpp matrices.cpp module.cpp options.cpp plans.cpp reports.cpp)
target_link_libraries(_core PRIVATE tilemul)
target_compile_options(_core PRIVATE ${TILEMUL_WARNINGS})
install(TARGETS _core LIBRARY DESTINATION tilemul)
