execute_process(COMMAND ${NM} --defined-only --extern-only --demangle ${OBJECTS}
  OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
if(NOT symbols MATCHES "kPortableKernels")
  message(FATAL_ERROR "These are not the kernel objects: ${OBJECTS}")
endif()
string(REGEX MATCHALL "[0-9a-f]+ [TW] [^\n]+" functions "${symbols}")
if(functions)
  message(FATAL_ERROR "Kernel objects export code: ${functions}")
endif()
