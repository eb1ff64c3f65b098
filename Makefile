# Needs make and Python 3 with pip. All else is installed into build/env.
ENV := $(CURDIR)/build/env
BOOTSTRAP_PYTHON := $(shell command -v python3)
JOBS := $(shell nproc)

SHELL := tools/in-env
.SHELLFLAGS := bash -c
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)

CPP_FILES = $(shell find src tests python -name '*.cpp' -o -name '*.h')

.PHONY: build env demo test test-sanitize lint format bench clean

build: build/release/build.ninja
	cmake --build build/release --target product
	cmake --install build/release

env: build/env/.complete

build/env/.complete: environment.yml
	"$(BOOTSTRAP_PYTHON)" -m pip install --quiet --upgrade --target build/bootstrap 'py-rattler>=0.20' pyyaml
	PYTHONPATH=build/bootstrap "$(BOOTSTRAP_PYTHON)" tools/create_env.py environment.yml build/env
	@touch $@

build/%/build.ninja: CMakePresets.json build/env/.complete
	cmake --preset $* --log-level=WARNING
	@touch $@

demo: build
	python examples/demo.py build/demo

test: build
	cmake --build build/release
	ctest --test-dir build/release --output-on-failure -j $(JOBS)
	pytest

test-sanitize: build/sanitize/build.ninja
	cmake --build build/sanitize
	ctest --test-dir build/sanitize --output-on-failure -j $(JOBS)

lint: build/release/build.ninja
	@clang-format --dry-run --Werror $(CPP_FILES)
	ruff check
	ruff format --check
	mypy
	@run-clang-tidy -quiet -hide-progress -p build/release -j $(JOBS) -extra-arg=-isystem"$(ENV)/include" \
	  -extra-arg=-Wno-unknown-warning-option -extra-arg=-Wno-ignored-optimization-argument '^(?!.*/build/env/)'

format: env
	@clang-format -i $(CPP_FILES)
	ruff check --fix-only
	ruff format

bench: build
	python bench/quantize.py $(ARGS)

clean:
	rm -rf build
