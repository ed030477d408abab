MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
ARGS ?=
CMAKE_FLAGS ?=
JOBS ?= $(shell nproc)
# Debian's own, which python3-venv belongs to.
PYTHON ?= /usr/bin/python3

# Lets clones in different folders share compiled objects.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1

INSTALL := tools/install_packages.sh
CONFIGURE := cmake -G Ninja --log-level=WARNING $(CMAKE_FLAGS)
NINJA := ninja -j$(JOBS)
CTEST := ctest -j$(JOBS) --output-on-failure --no-tests=error
VENV := .venv/bin

.PHONY: run build test test-slow build-tests build-packages test-packages lint lint-quick lint-symbols lint-tidy clean
.NOTPARALLEL:

build: build-packages
	$(CONFIGURE) -B build -DTALUS_TESTS=OFF
	$(NINJA) -C build talus

run: build
	build/talus serve "$(MODEL)" $(ARGS)

test: build-tests .venv/python-test.txt
	$(CTEST) --test-dir build
	$(VENV)/pytest

test-slow: build-tests .venv/python-test.txt .venv/python-slow.txt
	$(VENV)/pytest -m slow

build-tests: test-packages
	$(CONFIGURE) -B build -DTALUS_TESTS=ON
	$(NINJA) -C build

clean:
	rm -rf build build-*/ .venv

# Set-up

build-packages:
	@$(INSTALL) $$(cat requirements/debian-build.txt)

test-packages:
	@$(INSTALL) $$(cat requirements/debian-build.txt requirements/debian-test.txt)

# The copy records what is installed.
.venv/%.txt: requirements/%.txt | test-packages
	test -x $(VENV)/pip || $(PYTHON) -m venv .venv
	$(VENV)/pip install --quiet -r $<
	cp $< $@

# Linters

lint: lint-quick lint-symbols

lint-quick: .venv/python-test.txt
	git ls-files -z '*.h' '*.cpp' '*.cuh' '*.cu' | xargs -0 clang-format --dry-run --Werror
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	$(VENV)/mypy
	$(VENV)/python tools/check_includes.py

lint-symbols: build-tests
	tools/check_kernel_symbols.sh build
