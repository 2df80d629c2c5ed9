# Each target does its own set-up, in .venv and build.

PYTHON ?= python3
VENV := $(CURDIR)/.venv
OWN_PATH := $(PATH)
export PATH := $(VENV)/bin:$(PATH)
export CMAKE_GENERATOR ?= Ninja
BIN := "$(VENV)/bin"

SOURCES := CMakeLists.txt pyproject.toml \
  $(shell find cmake include src python -type f -not -name '*.pyc')
RANKS := 2
JOBS := $(shell getconf _NPROCESSORS_ONLN)

# Through the environment, so that the shell never reads the name as code.
override FILE := $(value FILE)
unexport FILE
export TILEMUL_FILE := $(FILE)

define cpp_tests
	$(BIN)/cmake --preset $(1) $(2)
	$(BIN)/cmake --build build/$(1)
	$(BIN)/ctest --test-dir build/$(1) -j $(JOBS) --output-on-failure --no-tests=error --progress $(3)
endef

.PHONY: run test test-gpu bench-gpu lint format sanitize installed-example bench bench-planner bench-models \
  bench-distributed example-pruning example-attention example-mpi example-graph with-torch peers clean \
  bench-busy bench-scaling fuzz races coverage sanitize-all analyze neon long-message installs release-check
.NOTPARALLEL:

run: .venv/has-tilemul
	@$(BIN)/tilemul bench $${TILEMUL_FILE:+-- "$$TILEMUL_FILE"}

test: .venv/has-tilemul .venv/group-test
	$(call cpp_tests,test,-DTILEMUL_EMULATED_MODULE=ON $(CMAKE_OPTIONS))
	$(BIN)/pytest
	TILEMUL_EMULATOR=build/test/emulated_core.so $(BIN)/pytest tests/python/cuda

# Offline, with the Python that the machine has: docs/gpu.md lists what they need.
test-gpu bench-gpu:
	PATH="$(OWN_PATH)" PYTHON="$(PYTHON)" .ci/on-gpu $(@:-gpu=) $(CMAKE_OPTIONS)

# PyTorch is large, so its tests are skipped until this has been made once.
with-torch: .venv/group-torch

lint: .venv/has-tilemul .venv/group-test .venv/group-torch .venv/group-lint peers
	.ci/lint $(TIDY_OPTIONS)

format: .venv/group-lint
	git ls-files -z '*.cpp' '*.hpp' '*.cu' '*.h' | xargs -0 clang-format -i
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format

# These would repeat the same executors on kernels that only `make release-check` instruments.
SANITIZE_TESTS := -E '/(portable|avx512)(_|$$)|/(avx512bf16|amx)_float|^emulated_bf16'
sanitize: .venv/group-build
	$(call cpp_tests,sanitize,$(SANITIZE_OPTIONS),$(SANITIZE_TESTS))

installed-example: .venv/group-build
	$(BIN)/cmake --preset test
	$(BIN)/cmake --build build/test --target tilemul
	rm -rf build/installed build/example
	$(BIN)/cmake --install build/test --prefix build/installed
	$(BIN)/cmake -S examples/cpp -B build/example -DCMAKE_PREFIX_PATH="$(CURDIR)/build/installed"
	$(BIN)/cmake --build build/example
	build/example/layer
	if [ -e build/example/conjugate_gradients ]; then mpirun -n 2 build/example/conjugate_gradients; fi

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
bench: .venv/has-tilemul .venv/group-bench peers
	$(BIN)/cmake --preset release -DTILEMUL_BENCHMARKS=ON -DCMAKE_PREFIX_PATH="$(VENV)" -DTILEMUL_PEERS="$(PEERS)"
	$(BIN)/cmake --build build/release
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(LOADER) \
	  $(BIN)/python benchmarks/run.py build/release/benchmarks/libcontenders.so $(ARGS)

bench-planner: .venv/has-tilemul .venv/group-test
	$(BIN)/cmake --preset release -DTILEMUL_BENCHMARKS=ON -DTILEMUL_ZOLTAN=ON
	$(BIN)/cmake --build build/release --target zoltan_contender
	$(BIN)/python benchmarks/partitioners.py build/release/benchmarks/libzoltan_contender.so \
	  "$${TILEMUL_DATA:?must name the folder of real matrices}"
	$(BIN)/python benchmarks/methods.py "$$TILEMUL_DATA"

bench-distributed: .venv/has-tilemul
	$(BIN)/cmake --preset release -DTILEMUL_BENCHMARKS=ON -DTILEMUL_MPI=ON
	$(BIN)/cmake --build build/release --target distributed_speed distributed_memory
	mpirun -n $(RANKS) --bind-to core build/release/benchmarks/distributed_speed
	for ranks in 1 2 4 8; do mpirun -n $$ranks --oversubscribe build/release/benchmarks/distributed_memory || exit; done
	$(BIN)/python benchmarks/volumes.py "$${TILEMUL_DATA:?must name the folder of real matrices}"

bench-busy: .venv/has-tilemul
	$(BIN)/python benchmarks/busy.py "$${TILEMUL_DATA:?must name the folder of real matrices}"

bench-scaling: .venv/has-tilemul
	$(BIN)/python benchmarks/scaling.py

bench-models: .venv/has-tilemul .venv/group-torch
	$(BIN)/python benchmarks/models.py $(ARGS)

example-pruning: .venv/has-tilemul .venv/group-torch
	@$(BIN)/python examples/prune_gpt2.py $(ARGS) $${TILEMUL_FILE:+-- "$$TILEMUL_FILE"}

example-attention: .venv/has-tilemul .venv/group-torch
	@$(BIN)/python examples/long_attention.py $(ARGS)

example-mpi: .venv/group-build
	$(BIN)/cmake -S examples/cpp -B build/example-mpi -DTILEMUL_SOURCE="$(CURDIR)" -DTILEMUL_MPI=ON -DTILEMUL_CUDA=OFF
	$(BIN)/cmake --build build/example-mpi --target conjugate_gradients
	@OMP_NUM_THREADS=1 mpirun -n $(RANKS) build/example-mpi/conjugate_gradients $${TILEMUL_FILE:+"$$TILEMUL_FILE"}

example-graph: .venv/has-tilemul .venv/group-torch
	@$(BIN)/torchrun --nproc-per-node $(RANKS) examples/graph_network.py $(ARGS)

release-check: analyze sanitize-all races fuzz coverage neon long-message installs example-pruning

analyze:
	$(MAKE) lint TIDY_OPTIONS="'--checks=-*,clang-analyzer-core.*,clang-analyzer-cplusplus.*'"

sanitize-all:
	TILEMUL_THINNING=1 $(MAKE) sanitize SANITIZE_TESTS= SANITIZE_OPTIONS=-DTILEMUL_SANITIZE_ALL_KERNELS=ON

# Archer tells ThreadSanitizer how LLVM's OpenMP synchronises, which is not instrumented itself.
races: .venv/group-build
	$(BIN)/cmake --preset races
	$(BIN)/cmake --build build/races --target thread_tests
	OMP_TOOL_LIBRARIES=$$(clang++-22 -print-file-name=libarcher.so) \
	  TSAN_OPTIONS=ignore_noninstrumented_modules=1:halt_on_error=1 build/races/tests/cpp/thread_tests

FUZZ_SECONDS := 600
fuzz: .venv/group-build
	$(call cpp_tests,sanitize,-DTILEMUL_FUZZ_LIMIT=-max_total_time=$(FUZZ_SECONDS),-R ^fuzz)

coverage: .venv/has-tilemul .venv/group-test .venv/group-torch .venv/group-coverage
	[ ! -d build/coverage ] || find build/coverage \( -name '*.gcda' -o -name 'python*' -type f \) -delete
	$(call cpp_tests,coverage)
	$(BIN)/gcovr build/coverage -j $(JOBS) --filter src/ --filter include/ --merge-lines \
	  --gcov-ignore-parse-errors all --txt build/coverage/core.txt --print-summary --fail-under-line 95
	$(BIN)/cmake --preset test -DTILEMUL_EMULATED_MODULE=ON
	$(BIN)/cmake --build build/test --target emulated_core
	$(BIN)/coverage run -m pytest
	TILEMUL_EMULATOR=build/test/emulated_core.so $(BIN)/coverage run -m pytest tests/python/cuda
	$(BIN)/coverage combine --quiet
	$(BIN)/coverage report --show-missing --fail-under 95

neon: .venv/group-build
	$(call cpp_tests,neon)

long-message: .venv/group-build
	$(BIN)/cmake --preset test -DTILEMUL_MPI=ON
	$(BIN)/cmake --build build/test --target mpi_tests
	mpirun -n 2 build/test/tests/cpp/mpi_tests --gtest_also_run_disabled_tests --gtest_filter='*Gibibytes'

installs:
	.ci/check-installs
	.ci/check-bare-debian

clean:
	rm -rf .venv build

.venv/has-pip:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	touch $@

.PRECIOUS: .venv/group-%
.venv/group-%: pyproject.toml .venv/has-pip
	$(BIN)/python -m pip install --quiet --group $*
	touch $@

.venv/has-tilemul: $(SOURCES) .venv/group-build
	@echo "Building tilemul; the first time takes a few minutes."
	$(BIN)/python -m pip install --quiet --no-build-isolation -C build-dir=build/python .
	touch $@
