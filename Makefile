# Needs make and Python 3 with pip. All else is installed into build/env.
ENV := $(CURDIR)/build/env
BOOTSTRAP_PYTHON := $(shell command -v python3)
JOBS := $(shell nproc)
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

SHELL := tools/in-env
.SHELLFLAGS := bash -c
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)

CPP_FILES = $(shell find src tests python -name '*.cpp' -o -name '*.h' -o -name '*.c')

.PHONY: build env demo test test-sanitize test-processors test-devices test-providers test-families test-gpu lint \
  format bench bench-accuracy bench-devices bench-pytorch bench-modelopt bench-hub bench-litert test-hub test-clouds clean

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

# Runs quantized models on other processors' kernels, under QEMU. Needs x86-64, and apt-get unless the emulators
# and the cross compiler are installed.
test-processors: build build/processors/run_model-x86_64 build/processors/run_model-aarch64 build/processors/aarch64
	pytest -m processors tests/python/test_processors.py

build/processors/.tools:
	type qemu-x86_64 qemu-aarch64 aarch64-linux-gnu-g++ > /dev/null || { \
	  $(SUDO) apt-get update && $(SUDO) apt-get install -y --no-install-recommends qemu-user g++-aarch64-linux-gnu; }
	@mkdir -p $(@D) && touch $@

build/processors/run_model-x86_64: RUNNER_CC := gcc
build/processors/run_model-aarch64: RUNNER_CC := aarch64-linux-gnu-gcc
build/processors/run_model-%: tests/processors/run_model.c build/processors/.tools build/env/.complete
	$(RUNNER_CC) -Wall -Wextra -Werror -isystem "$(ENV)/include/onnxruntime/core/session" $< -o $@ -ldl

build/processors/aarch64: build/env/.complete
	python -m pip install --quiet --root-user-action=ignore --upgrade --target $@ --no-deps --only-binary :all: \
	  --platform manylinux_2_28_aarch64 onnxruntime==$$(python -c 'import onnxruntime; print(onnxruntime.__version__)')

# Starts sshd and Slurm on loopback, and runs the Arm agent under QEMU. Needs apt-get unless they are installed.
test-devices: build build/processors/.tools build/processors/aarch64 build/.servers
	pytest -m devices tests/python/test_devices_remote.py

build/.servers:
	PATH=$$PATH:/usr/sbin type ssh sshd munged slurmctld slurmd srun > /dev/null || { \
	  $(SUDO) apt-get update && $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
	    openssh-client openssh-server munge slurm-wlm; }
	@touch $@

# Runs the WebGPU plugin provider on a software adapter.
test-providers: build build/providers/.complete
	pytest -m providers tests/python/test_providers.py

build/providers/.complete: tests/providers/environment.yml build/env/.complete
	PYTHONPATH=build/bootstrap "$(BOOTSTRAP_PYTHON)" tools/create_env.py $< $(@D)
	python -m pip install --quiet --root-user-action=ignore --upgrade --target $(@D)/wheels --no-deps \
	  'onnxruntime>=1.32,<1.33' 'onnxruntime-ep-webgpu>=0.5,<0.6'
	@touch $@

# Runs the hub with stock MLflow and with Chromium, and kills it 100 times. Needs apt-get unless Chromium is installed.
test-hub: build build/mlflow/.complete build/.browser
	pytest -m hub tests/python/test_hub.py tests/python/test_hub_clients.py

build/mlflow/.complete: build/env/.complete
	python -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet 'mlflow>=3.19,<4'
	@touch $@

build/.browser: build/env/.complete
	test -x /usr/bin/chromium || { \
	  $(SUDO) apt-get update && $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends chromium fonts-inter; }
	python -m pip install --quiet --root-user-action=ignore 'playwright>=1.50,<2'
	@touch $@

# Runs the cloud devices against their vendors' own clients, with no network.
test-clouds: build build/clouds/.complete
	PYTHONPATH=build/clouds pytest -m clouds tests/python/test_clouds.py

build/clouds/.complete: build/env/.complete
	python -m pip install --quiet --root-user-action=ignore --upgrade --target $(@D) 'qai-hub>=0.56,<0.57' 'boto3>=1.40,<2'
	@touch $@

test-families: build
	pytest -m 'families or not families' tests/python/test_torch_families.py tests/python/test_tensorrt_models.py

# The environment's PyTorch is for the CPU, so this takes an interpreter that has Planish and a CUDA build of it.
test-gpu: env
	$(or $(PYTHON),python) -m pytest -m gpu tests/python/test_gpu.py tests/python/test_torch_training.py

lint: build/release/build.ninja
	@clang-format --dry-run --Werror $(CPP_FILES)
	ruff check
	ruff format --check
	mypy
	python tools/tidy.py build/release

format: env
	@clang-format -i $(CPP_FILES)
	ruff check --fix-only
	ruff format

bench: build
	python bench/quantize.py $(ARGS)

bench-accuracy: build
	python -m pip install --quiet --root-user-action=ignore 'nncf>=3.4,<4'
	python bench/accuracy.py $(ARGS)

bench-devices: build build/.servers
	$(SUDO) tools/in-env python bench/devices.py $(ARGS)

bench-pytorch: build
	python -m pip install --quiet --root-user-action=ignore --no-deps 'torchao>=0.18,<0.19'
	python bench/pytorch.py $(ARGS)

bench-hub: build build/mlflow/.complete
	python bench/hub.py $(ARGS)

bench-litert: build build/onnx2tf/.complete build/litert-torch/.complete
	python bench/litert.py $(ARGS)

build/onnx2tf/.complete build/litert-torch/.complete: build/%/.complete: bench/environments/%.yml build/env/.complete
	PYTHONPATH=build/bootstrap "$(BOOTSTRAP_PYTHON)" tools/create_env.py $< $(@D)
	@touch $@

bench-modelopt: build
	python -m pip install --quiet --root-user-action=ignore --upgrade --target build/modelopt --no-deps 'nvidia-modelopt>=0.49,<0.50' \
	  onnx-graphsurgeon onnxconverter-common onnxslim polygraphy cppimport lief 'pulp<4' nvidia-ml-py
	python -m pip install --quiet --root-user-action=ignore --upgrade --target build/modelopt pydantic omegaconf
	PYTHONPATH=build/modelopt python bench/modelopt_placement.py $(ARGS)

clean:
	rm -rf build
