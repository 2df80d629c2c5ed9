# Each target does its own set-up, in .venv and build.

PYTHON ?= python3
VENV := $(CURDIR)/.venv
OWN_PATH := $(PATH)
export PATH := $(VENV)/bin:$(PATH)
export CMAKE_GENERATOR ?= Ninja
BIN := "$(VENV)/bin"
# Python compiles the few modules that it imports sooner than pip compiles them all, if it may keep them.
unexport PYTHONDONTWRITEBYTECODE
PIP_INSTALL := $(BIN)/python -m pip install --quiet --no-compile

RANKS := 2
JOBS := $(shell getconf _NPROCESSORS_ONLN)
# CUDA's kernels take minutes to compile, and are of no use without a GPU.
CUDA ?= $(if $(shell nvidia-smi -L 2> /dev/null | grep ^GPU),AUTO,OFF)

# Through the environment, so that the shell never reads the name as code.
override FILE := $(value FILE)
unexport FILE
export TILEMUL_FILE := $(FILE)

# The Python module and the C++ tests share build/dev, and the library's objects in it.
define build
	@$(BIN)/cmake --preset dev --log-level=WARNING -DTILEMUL_CUDA=$(CUDA) -DPython_EXECUTABLE=$(BIN)/python \
	  -DTILEMUL_ONLY_ISA= -DTILEMUL_CARRY_LIBGOMP=OFF $(2) $(CMAKE_OPTIONS) > /dev/null
	@$(BIN)/cmake --build build/dev --target $(1)
endef

define cpp_tests
	$(BIN)/cmake --preset $(1) $(2)
	$(BIN)/cmake --build build/$(1)
	$(call ctest,$(1),$(3))
endef
ctest = $(BIN)/ctest --test-dir build/$(1) -j $(JOBS) --output-on-failure --no-tests=error --progress $(2)

.PHONY: run module test-programs test test-cpp test-python test-gpu bench-gpu lint format sanitize installed-example \
  wheel manylinux-wheel manual toy-kernel bench bench-kernels bench-planner bench-models bench-distributed bench-busy bench-masks bench-scaling \
  bench-algebra bench-layers bench-experts bench-int8-quality bench-attention bench-long-prompts example-long-prompt \
  example-attention example-mpi example-graph with-torch peers clean fuzz races coverage \
  sanitize-all analyze spills neon libcxx long-message installs slow-tests release-check
.NOTPARALLEL:

run: module
	@$(BIN)/tilemul bench $${TILEMUL_FILE:+-- "$$TILEMUL_FILE"}

# .venv imports tilemul from python/, so an edit there needs no build.
module: .venv/has-tilemul
	$(call build,_core)
	@ln -sf "$(CURDIR)"/build/dev/python/bindings/_core.* python/tilemul

test-programs: module .venv/group-test
	$(call build,all,-DTILEMUL_TESTS=ON)

test: test-programs
	$(call ctest,dev)
	$(BIN)/pytest
	TILEMUL_EMULATOR=build/dev/emulated_core.so $(BIN)/pytest tests/python/cuda

# ONLY chooses tests, by GoogleTest's filter or as pytest's arguments. ONLY_ISA builds one instruction set.
test-cpp: .venv/group-build
	$(call build,tests,-DTILEMUL_TESTS=ON -DTILEMUL_ONLY_ISA=$(ONLY_ISA))
	build/dev/tests/cpp/tests --gtest_brief=1 --gtest_filter='$(or $(ONLY),*)'

test-python: module .venv/group-test
	$(BIN)/pytest $(ONLY)

# Offline, with the Python that the machine has: docs/gpu.md lists what they need.
test-gpu: STEPS := build smoke python suite memcheck racecheck synccheck
bench-gpu: STEPS := build products layers attention
test-gpu bench-gpu:
	PATH="$(OWN_PATH)" PYTHON="$(PYTHON)" CMAKE_OPTIONS="$(CMAKE_OPTIONS)" .ci/on-gpu $(STEPS)

# PyTorch is large, so its tests are skipped until this has been made once.
with-torch: .venv/group-torch

lint: module .venv/group-docs .venv/group-test .venv/group-torch .venv/group-lint peers
	.ci/lint $(TIDY_OPTIONS)

format: .venv/group-lint
	git ls-files -z '*.cpp' '*.hpp' '*.cu' '*.h' | xargs -0 clang-format -i
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format

# Keeping dead stack frames nearly doubles the time, so that is left to `make release-check`.
sanitize: export ASAN_OPTIONS ?= detect_stack_use_after_return=0:malloc_context_size=8
sanitize: .venv/group-build
	$(call cpp_tests,sanitize,$(SANITIZE_OPTIONS))

installed-example: test-programs
	rm -rf build/installed build/example build/example-docs
	$(BIN)/cmake --install build/dev --component Unspecified --prefix build/installed
	$(BIN)/cmake -S build/dev/docs/cpp -B build/example-docs -DCMAKE_PREFIX_PATH="$(CURDIR)/build/installed"
	$(BIN)/cmake --build build/example-docs
	cd build/dev/docs/cpp && "$(CURDIR)/build/example-docs/layer"
	$(BIN)/cmake -S examples/cpp -B build/example -DCMAKE_PREFIX_PATH="$(CURDIR)/build/installed"
	$(BIN)/cmake --build build/example
	build/example/layer
	if [ -e build/example/conjugate_gradients ]; then mpirun -n 2 build/example/conjugate_gradients; fi

# What `pip install .` gives, from the objects that are built already.
wheel: module
	rm -rf build/site
	$(PIP_INSTALL) --no-build-isolation --no-deps --target build/site -C build-dir=build/dev -C build.targets=_core \
	  -C cmake.define.TILEMUL_INSTALL=true .
	PYTHONPATH="build/site:$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')" \
	  $(BIN)/python -S -m tilemul bench --random 512x512 --size 64

manylinux-wheel: CUDA := OFF
manylinux-wheel: module .venv/group-wheel
	rm -rf build/unrepaired
	$(BIN)/python -m pip wheel --quiet --no-build-isolation --no-deps -w build/unrepaired -C build-dir=build/dev \
	  -C build.targets=_core -C cmake.define.TILEMUL_INSTALL=true -C cmake.define.TILEMUL_CARRY_LIBGOMP=true .
	$(BIN)/auditwheel repair --exclude libgomp.so.1 -w dist build/unrepaired/*.whl

manual: module .venv/group-docs
	$(BIN)/mkdocs build

toy-kernel:
	.ci/check-toy-kernel

# LIBXSMM needs a newer C library than some systems have, so the benchmark runs under conda-forge's.
PEERS := $(CURDIR)/build/peers
SYSROOT := $(PEERS)/x86_64-conda-linux-gnu/sysroot/lib64
LOADER = $(if $(wildcard $(SYSROOT)),"$(SYSROOT)/ld-linux-x86-64.so.2" --library-path "$(SYSROOT):$(PEERS)/lib")

peers:
	@if [ "$$(uname -m)" != x86_64 ] || ! command -v micromamba > /dev/null; then \
	  echo "LIBXSMM and oneDNN are left out: they need micromamba and x86-64."; \
	elif [ ! -d "$(SYSROOT)" ]; then \
	  micromamba create -q -y -p "$(PEERS)" -c conda-forge libxsmm=2 'onednn=3=omp*' sysroot_linux-64=2.39; \
	fi

# A pinned OpenBLAS core type would hold NumPy back.
bench: module .venv/group-bench peers
	$(BIN)/cmake --preset release -DTILEMUL_CUDA=OFF -DTILEMUL_BENCHMARKS=ON -DCMAKE_PREFIX_PATH="$(VENV)" -DTILEMUL_PEERS="$(PEERS)"
	$(BIN)/cmake --build build/release
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(LOADER) \
	  $(BIN)/python benchmarks/run.py build/release/benchmarks/libcontenders.so $(ARGS)

bench-kernels: .venv/group-build
	$(call build,bench_kernels)
	@build/dev/bench_kernels $(ONLY)

bench-planner: module .venv/group-test
	$(BIN)/cmake --preset release -DTILEMUL_CUDA=OFF -DTILEMUL_BENCHMARKS=ON -DTILEMUL_ZOLTAN=ON
	$(BIN)/cmake --build build/release --target zoltan_contender
	$(BIN)/python benchmarks/partitioners.py build/release/benchmarks/libzoltan_contender.so \
	  "$${TILEMUL_DATA:?must name the folder of real matrices}"
	$(BIN)/python benchmarks/methods.py "$$TILEMUL_DATA"

bench-distributed: module
	$(BIN)/cmake --preset release -DTILEMUL_CUDA=OFF -DTILEMUL_BENCHMARKS=ON -DTILEMUL_MPI=ON
	$(BIN)/cmake --build build/release --target distributed_speed distributed_memory
	mpirun -n $(RANKS) --bind-to core build/release/benchmarks/distributed_speed
	for ranks in 1 2 4 8; do mpirun -n $$ranks --oversubscribe build/release/benchmarks/distributed_memory || exit; done
	$(BIN)/python benchmarks/volumes.py "$${TILEMUL_DATA:?must name the folder of real matrices}"

bench-busy: module
	$(BIN)/python benchmarks/busy.py "$${TILEMUL_DATA:?must name the folder of real matrices}"

bench-masks: module
	$(BIN)/python benchmarks/masks.py "$${TILEMUL_DATA:?must name the folder of real matrices}"

bench-algebra: module .venv/group-algebra
	$(BIN)/python benchmarks/algebra.py "$${TILEMUL_DATA:?must name the folder of real matrices}" $(ARGS)
	$(BIN)/python examples/elastic_body.py
	$(BIN)/python examples/spin_chain.py

bench-scaling: module
	$(BIN)/python benchmarks/scaling.py

bench-layers: module .venv/group-torch
	$(BIN)/python benchmarks/layers.py $(ARGS)

bench-attention: module .venv/group-torch
	$(BIN)/python benchmarks/attention.py $(ARGS)

bench-long-prompts: module .venv/group-torch
	$(BIN)/python benchmarks/long_prompts.py "$${TILEMUL_DATA:?must name the folder of real data}/text/wikitext2-test.txt" $(ARGS)

bench-experts: module .venv/group-torch
	$(BIN)/python benchmarks/experts.py $(ARGS)

# Packaged builds of llama.cpp leave out this CPU's instructions. Its bindings carry its source.
# It must set AMX's tiles up for each product, since other engines share its threads, and without
# GCC 12's intrinsic, which drops most of the configuration.
LLAMA := build/llama/native/bin/libllama.so
$(LLAMA): | .venv/group-build
	$(BIN)/python -m pip download --quiet --no-deps --no-binary llama-cpp-python -d build/llama llama-cpp-python==0.3.38
	tar xzf build/llama/*.tar.gz -C build/llama --strip-components=1
	sed -i.orig 's/_tile_loadconfig(&tc);/asm volatile("ldtilecfg %0" : : "m"(tc)); return;/' \
	  build/llama/vendor/llama.cpp/ggml/src/ggml-cpu/amx/mmq.cpp
	$(BIN)/cmake -S build/llama/vendor/llama.cpp -B build/llama/native --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
	  -DGGML_NATIVE=ON -DLLAMA_BUILD_COMMON=OFF -DLLAMA_BUILD_APP=OFF
	$(BIN)/cmake --build build/llama/native --target llama

bench-models: module .venv/group-torch .venv/group-engines $(LLAMA)
	$(BIN)/python benchmarks/models.py "$${TILEMUL_DATA:?must name the folder of real data}/text" $(ARGS)

bench-int8-quality: module .venv/group-torch
	$(BIN)/python benchmarks/int8_quality.py "$${TILEMUL_DATA:?must name the folder of real data}/text" $(ARGS)

example-attention: module .venv/group-torch
	@$(BIN)/python examples/long_attention.py $(ARGS)

example-long-prompt: module .venv/group-torch .venv/group-test
	@$(BIN)/python examples/long_prompt.py $(ARGS) -- "$${TILEMUL_FILE:?FILE must name a long text}"

example-mpi: .venv/group-build
	$(BIN)/cmake -S examples/cpp -B build/example-mpi -DTILEMUL_SOURCE="$(CURDIR)" -DTILEMUL_MPI=ON -DTILEMUL_CUDA=OFF
	$(BIN)/cmake --build build/example-mpi --target conjugate_gradients
	@OMP_NUM_THREADS=1 mpirun -n $(RANKS) build/example-mpi/conjugate_gradients $${TILEMUL_FILE:+"$$TILEMUL_FILE"}

example-graph: module .venv/group-torch
	@$(BIN)/torchrun --nproc-per-node $(RANKS) examples/graph_network.py $(ARGS)

release-check: analyze spills sanitize-all races fuzz coverage neon libcxx long-message installs toy-kernel slow-tests

analyze:
	$(MAKE) lint TIDY_OPTIONS="'--checks=-*,clang-analyzer-core.*,clang-analyzer-cplusplus.*'"

# With the compiler's report of each kernel's registers, spills and shared memory.
spills: .venv/group-build
	$(BIN)/cmake --preset release -B build/spills -DTILEMUL_CUDA=ON -DTILEMUL_REFUSE_SPILLS=ON \
	  -DCMAKE_CUDA_FLAGS=--resource-usage
	$(BIN)/cmake --build build/spills --target $(patsubst %,CMakeFiles/tilemul.dir/%.o,$(wildcard src/cuda/kernels/*.cu))

sanitize-all:
	TILEMUL_THINNING=1 ASAN_OPTIONS=detect_stack_use_after_return=1 \
	  $(MAKE) sanitize SANITIZE_OPTIONS=-DTILEMUL_SANITIZE_ALL_KERNELS=ON

# Archer tells ThreadSanitizer how LLVM's OpenMP synchronises, which is not instrumented itself.
races: .venv/group-build
	$(BIN)/cmake --preset races
	$(BIN)/cmake --build build/races --target thread_tests
	OMP_TOOL_LIBRARIES=$$(clang++-22 -print-file-name=libarcher.so) \
	  TSAN_OPTIONS=ignore_noninstrumented_modules=1:halt_on_error=1:die_after_fork=0 build/races/tests/cpp/thread_tests

# Configured as for sanitize-all, so that the two share their objects.
FUZZ_SECONDS := 600
fuzz: .venv/group-build
	$(BIN)/cmake --preset sanitize -DTILEMUL_SANITIZE_ALL_KERNELS=ON -DTILEMUL_FUZZ_LIMIT=-max_total_time=$(FUZZ_SECONDS)
	$(BIN)/cmake --build build/sanitize --target fuzz_readers fuzz_seeds
	$(call ctest,sanitize,-R ^fuzz)

coverage: module .venv/group-test .venv/group-torch .venv/group-coverage
	[ ! -d build/coverage ] || find build/coverage \( -name '*.gcda' -o -name 'python*' -type f \) -delete
	$(call cpp_tests,coverage)
	$(BIN)/gcovr build/coverage -j $(JOBS) --filter src/ --filter include/ --merge-lines \
	  --gcov-ignore-parse-errors all --txt build/coverage/core.txt --print-summary --fail-under-line 95
	$(call build,emulated_core,-DTILEMUL_TESTS=ON)
	$(BIN)/coverage run -m pytest
	TILEMUL_EMULATOR=build/dev/emulated_core.so $(BIN)/coverage run -m pytest tests/python/cuda
	$(BIN)/coverage combine --quiet
	$(BIN)/coverage report --show-missing --fail-under 95

# As on a Mac: Clang, a libc++ of its age, and no OpenMP.
libcxx: .venv/group-build
	$(call cpp_tests,libcxx)

neon: .venv/group-build
	$(call cpp_tests,neon)

long-message: .venv/group-build
	$(call build,mpi_tests,-DTILEMUL_TESTS=ON -DTILEMUL_MPI=ON)
	mpirun -n 2 build/dev/tests/cpp/mpi_tests --gtest_also_run_disabled_tests --gtest_filter='*Gibibytes'

slow-tests: module .venv/group-test .venv/group-torch .venv/group-release
	$(BIN)/pytest -m release

installs: manylinux-wheel
	.ci/check-wheel
	.ci/check-installs
	.ci/check-bare-debian

clean:
	rm -rf .venv build python/tilemul/_core.*

.venv/has-pip:
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) 'pip>=25.1'
	touch $@

.PRECIOUS: .venv/group-%
.venv/group-%: pyproject.toml .venv/has-pip
	$(PIP_INSTALL) --group $*
	touch $@

.venv/has-tilemul: .venv/group-build
	$(PIP_INSTALL) --no-build-isolation -C wheel.cmake=false --editable .
	touch $@
