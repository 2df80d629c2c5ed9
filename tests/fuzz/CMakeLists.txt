if(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  message(FATAL_ERROR "TILEMUL_FUZZERS needs Clang, with libFuzzer.")
endif()
set(TILEMUL_FUZZ_LIMIT "" CACHE STRING "The options that end a fuzzer's run")

# What judges a file guides the search. The rest is only sanitized, and so runs faster.
file(GLOB judges ${PROJECT_SOURCE_DIR}/src/io/*.cpp ${PROJECT_SOURCE_DIR}/src/matrix/*.cpp
  ${PROJECT_SOURCE_DIR}/src/schedule/validate.cpp ${PROJECT_SOURCE_DIR}/src/cpu/spmm/layout.cpp)
set_source_files_properties(${judges} TARGET_DIRECTORY tilemul PROPERTIES
  COMPILE_OPTIONS -fsanitize=fuzzer-no-link SKIP_PRECOMPILE_HEADERS ON)

add_executable(fuzz_readers readers.cpp ../cpp/support/allocations.cpp)
target_link_options(fuzz_readers PRIVATE -fsanitize=fuzzer)
add_executable(fuzz_seeds seeds.cpp)
foreach(program fuzz_readers fuzz_seeds)
  target_link_libraries(${program} PRIVATE tilemul)
  target_include_directories(${program} PRIVATE ${PROJECT_SOURCE_DIR}/src ../cpp)
endforeach()

add_test(NAME fuzz.seeds COMMAND fuzz_seeds corpus ${PROJECT_SOURCE_DIR}/tests/python/saved)
set_tests_properties(fuzz.seeds PROPERTIES FIXTURES_SETUP corpus)
foreach(format mtx smtx mask plan safetensors)
  add_test(NAME fuzz.${format} COMMAND fuzz_readers ${TILEMUL_FUZZ_LIMIT} -timeout=20 corpus/${format})
  set_tests_properties(fuzz.${format} PROPERTIES FIXTURES_REQUIRED corpus
    ENVIRONMENT "FUZZED_FORMAT=${format};OMP_NUM_THREADS=1;TILEMUL_ISA=${TILEMUL_SANITIZED_ISA}")
endforeach()
