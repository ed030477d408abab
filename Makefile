MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
ARGS ?=
CMAKE_FLAGS ?=
ARM_SETS ?= neon i8mm
FUZZ_SECONDS ?= 300
JOBS ?= $(shell nproc)
# Debian's own, which python3-venv belongs to.
PYTHON ?= /usr/bin/python3

# Lets clones in different folders share compiled objects.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1

INSTALL := tools/install_packages.sh
CONFIGURE := cmake -G Ninja --log-level=WARNING $(CMAKE_FLAGS)
CONFIGURE_ANY_HOST := cmake -G Ninja --log-level=WARNING -DTALUS_ALL_KERNELS=ON $(CMAKE_FLAGS)
NINJA := ninja -j$(JOBS)
CTEST := ctest -j$(JOBS) --output-on-failure --no-tests=error
VENV := .venv/bin
WITH_PYTHON := -DTALUS_PYTHON=ON -DPython_EXECUTABLE=$(CURDIR)/$(VENV)/python

.PHONY: run build test test-slow build-tests build-packages test-packages lint lint-quick lint-symbols lint-tidy clean
.PHONY: sanitize sanitize-address sanitize-thread test-arm fuzz package wheel test-install program ranks mpi-packages
.PHONY: test-vllm gpu-bundle thread-programs
.NOTPARALLEL:

build: build-packages
	$(CONFIGURE_ANY_HOST) -B build -DTALUS_TESTS=OFF
	$(NINJA) -C build installed_parts

# Only what this host needs to serve.
program: build-packages
	$(CONFIGURE) -B build -DTALUS_TESTS=OFF -DTALUS_ALL_KERNELS=OFF
	$(NINJA) -C build program_parts

run: program
	build/talus serve "$(MODEL)" $(ARGS)

# The same program, able to start several ranks.
ranks: mpi-packages program

test: build-tests
	$(CTEST) --test-dir build
	$(VENV)/pytest

test-slow: build-tests .venv/python-slow.txt
	$(VENV)/pytest -m slow

build-tests: .venv/python-test.txt
	$(CONFIGURE_ANY_HOST) -B build -DTALUS_TESTS=ON $(WITH_PYTHON)
	$(NINJA) -C build

clean:
	rm -rf build build-*/ .deps .venv dist

# Packages, for the CPU. Each lands in dist/.

package: build-packages
	@$(INSTALL) dpkg-dev file libopenmpi-dev
	$(CONFIGURE) -B build-package -DTALUS_TESTS=OFF -DTALUS_CUDA=OFF
	$(NINJA) -C build-package package
	install -D -m 644 -t dist build-package/talus_*.deb

# auditwheel copies in the libraries that other distributions may lack. MPI's must be the one that mpirun belongs to,
# and UCX's the one that has the host's RDMA plug-ins.
wheel: .venv/python-wheel.txt
	@$(INSTALL) libopenmpi-dev
	rm -rf build-wheel
	CXX=c++ CMAKE_ARGS="$(CMAKE_FLAGS) -DTALUS_CUDA=OFF" CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) \
	  $(VENV)/pip wheel --quiet --no-deps --wheel-dir build-wheel .
	PATH="$(CURDIR)/$(VENV):$$PATH" auditwheel repair --exclude 'libmpi.so*' --exclude 'libuc[mpst].so*' \
	  --wheel-dir build-wheel/repaired build-wheel/*.whl
	$(VENV)/python tools/add_library_licenses.py build-wheel/repaired/*.whl dist

test-install: .venv/python-test.txt package wheel
	$(VENV)/pytest tests/python/test_packages.py -m packages

# Set-up

build-packages:
	@$(INSTALL) $$(cat requirements/debian-build.txt)

mpi-packages:
	@$(INSTALL) libopenmpi-dev openmpi-bin

test-packages:
	@$(INSTALL) $$(cat requirements/debian-build.txt requirements/debian-test.txt)

# The copy records what is installed.
.venv/%.txt: requirements/%.txt | build-packages
	test -x $(VENV)/pip || $(PYTHON) -m venv .venv
	$(VENV)/pip install --quiet -r $<
	cp $< $@

.venv/python-test.txt: .venv/python-wheel.txt | test-packages

# Linters

lint: lint-quick lint-symbols lint-tidy

lint-quick: .venv/python-test.txt
	git ls-files -z '*.h' '*.cpp' '*.cuh' '*.cu' | xargs -0 clang-format --dry-run --Werror
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	$(VENV)/mypy
	$(VENV)/python tools/check_includes.py

lint-symbols: build-tests
	tools/check_kernel_symbols.sh build
	$(VENV)/python tools/check_spills.py build

# One translation unit for each target, and one set of kernels. clang-tidy cannot read GCC's precompiled headers, and
# packing_version.cpp exists only after a build.
lint-tidy: .venv/python-test.txt
	$(CONFIGURE) -B build-tidy $(WITH_PYTHON) -DCMAKE_UNITY_BUILD=ON -DTALUS_ALL_KERNELS=OFF -DTALUS_WERROR=OFF \
	  -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON
	run-clang-tidy -quiet -j$(JOBS) -p build-tidy '^(?!.*(talus_kernels_(?!avx2|neon)|/_deps/|/packing_version)).*\.(cpp|cxx)$$'

# Sanitizers

CONFIGURE_SANITIZED = $(CONFIGURE) -DCMAKE_BUILD_TYPE=None -DCMAKE_UNITY_BUILD=ON -DTALUS_ALL_KERNELS=OFF
# GCC 12's sanitizers cannot place their shadow memory among the random addresses of newer kernels.
FIXED_ADDRESSES = $(shell setarch -R true 2>/dev/null && echo setarch -R)
SERVER_TESTS := $(wildcard tests/python/test_api_*.py) tests/python/test_operations.py tests/python/test_cli.py
THREADED_SUITES := engine worker

sanitize: sanitize-address sanitize-thread

# UBSan needs a free descriptor to check a virtual call, so it cannot run the test that uses them all up.
sanitize-address: .venv/python-test.txt
	$(CONFIGURE_SANITIZED) -B build-address -DTALUS_SANITIZE=address,undefined
	$(NINJA) -C build-address talus test_programs
	$(FIXED_ADDRESSES) $(CTEST) --test-dir build-address
	TALUS_BUILD=build-address $(FIXED_ADDRESSES) $(VENV)/pytest $(SERVER_TESTS) -k 'not real_model and not running_out_of_descriptors'

thread-programs: test-packages
	$(CONFIGURE_SANITIZED) -B build-thread -DTALUS_SANITIZE=thread
	$(NINJA) -C build-thread $(THREADED_SUITES:=_test)

sanitize-thread: thread-programs
	$(FIXED_ADDRESSES) $(CTEST) --test-dir build-thread -R "^($$(echo $(THREADED_SUITES) | tr ' ' '|'))$$"

# Arm, under QEMU

test-arm: test-packages
	@$(INSTALL) g++-aarch64-linux-gnu qemu-user
	$(CONFIGURE) -S cmake/arm -B build-arm --toolchain $(CURDIR)/cmake/arm/toolchain.cmake
	$(NINJA) -C build-arm ops_test
	$(CTEST) --test-dir build-arm -R "^($$(echo $(ARM_SETS) | tr ' ' '|'))$$"

# Outside CI

# An environment of its own, since vLLM pins its torch and takes several gigabytes.
VLLM_ENV ?= build-vllm

$(VLLM_ENV)/bin/vllm: pyproject.toml
	$(PYTHON) -m venv $(VLLM_ENV)
	$(VLLM_ENV)/bin/pip install --quiet $$(grep -o 'vllm==[0-9.]*' pyproject.toml)
	touch $@

test-vllm: build-tests $(VLLM_ENV)/bin/vllm
	TALUS_PLUGIN_ENV=$(VLLM_ENV) $(VENV)/pytest tests/python/test_vllm_start.py -m vllm

# dist/gpu, which checks the CUDA back end on another machine's GPU.
gpu-bundle: test-packages
	$(CONFIGURE) -B build-gpu -DTALUS_CUDA=ON -DTALUS_ALL_KERNELS=OFF -DTALUS_EMULATED_KERNELS=OFF
	$(NINJA) -C build-gpu talus talus_cuda gpu_probe ops_test cuda_test
	tools/gpu_check.sh bundle build-gpu

FUZZERS ?= $(basename $(notdir $(wildcard tests/fuzz/*_fuzz.cpp)))

fuzz: .venv/python-test.txt
	@$(INSTALL) clang
	$(CONFIGURE) -B build-fuzz -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS=-O1 \
	  -DCMAKE_UNITY_BUILD=ON -DTALUS_SANITIZE=address,undefined,fuzzer-no-link
	$(NINJA) -C build-fuzz $(FUZZERS)
	PYTHONPATH=tests/python $(VENV)/python tests/fuzz/seed.py build-fuzz/corpus
	for name in $(FUZZERS); do \
	  $(FIXED_ADDRESSES) build-fuzz/$$name -max_total_time=$(FUZZ_SECONDS) -timeout=60 -print_funcs=0 \
	    -artifact_prefix=build-fuzz/$$name- build-fuzz/corpus/$$name 2>build-fuzz/$$name.log \
	    || { grep -v '^#[0-9]' build-fuzz/$$name.log; exit 1; }; \
	  grep -HE '^(#[0-9]+\s+(INITED|DONE)|Done)' build-fuzz/$$name.log; \
	done
