# The short ways to serve, build and test. Each installs what it is missing. See docs/development.md.

DEMO_MODEL := HuggingFaceTB/SmolLM2-135M-Instruct

# Set these on make's command line. Variables of the same names in the environment are someone else's.
MODEL := $(DEMO_MODEL)
ARGS :=
CUDA :=
CUDA_ARCHITECTURES := 80-real;90
JOBS := $(shell nproc)
FUZZ := adapter containers gguf images requests structured template text
FUZZ_SECONDS := 600
SANITIZER := asan
PEERS := OFF

# The examples fit only the model that they were trained on.
EXAMPLES := $(if $(filter $(DEMO_MODEL),$(MODEL)),$(sort $(wildcard examples/adapters/*/adapter_config.json)))
ADAPTERS := $(foreach folder,$(EXAMPLES:/adapter_config.json=),--adapter $(notdir $(folder))=$(folder))

CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/lorafleet
VENV := $(CACHE)/venv
WITH_TOOLS := PATH="$(VENV)/bin:$(CACHE)/biome/bin:$$PATH"
DEPLOY_TOOLS := docker-compose=5.5.1 etcd=3.4.16 kubernetes-helm=4.2.0 kubernetes-server=1.34.3

NVCC := $(or $(CUDACXX),$(shell command -v nvcc),$(wildcard /usr/local/cuda/bin/nvcc))
GPU := $(shell nvidia-smi --list-gpus 2>/dev/null | grep -m1 '^GPU')
# CUDA=ON or CUDA=OFF overrides both.
CUDA_TO_SERVE := $(or $(CUDA),$(if $(and $(GPU),$(NVCC)),ON,OFF))
CUDA_TO_TEST := $(or $(CUDA),$(if $(NVCC),ON,OFF))

# $(call configure,CUDA,TESTS)
configure = $(if $(NVCC),CUDACXX=$(NVCC)) cmake --preset $(if $(filter ON on 1,$1),cuda,cpu) \
  -DLORAFLEET_TESTS=$2 $(if $(filter ON on 1,$1),"-DLORAFLEET_CUDA_ARCHITECTURES=$(CUDA_ARCHITECTURES)") --log-level=WARNING
COMPILE := cmake --build build --parallel $(JOBS)

.PHONY: build serve test test-all lint format reference sanitize emulated emulate fuzz bundle deb wheel clean everything tools developer-packages
# The targets share one build folder; Ninja does the parallel work.
.NOTPARALLEL:

build:
	@scripts/install-packages.sh
	$(if $(GPU),$(if $(NVCC),,@echo "There is a GPU but no nvcc: building for the CPU. Install CUDA to use the GPU."))
	$(call configure,$(CUDA_TO_SERVE),OFF)
	$(COMPILE) --target lorafleet

serve: build
	exec build/bin/lorafleet serve "$(MODEL)" $(ADAPTERS) $(ARGS)

test: everything tools
	$(WITH_TOOLS) scripts/test.sh -m "not slow" $(ARGS)

test-all: everything tools
	@scripts/install-clients.sh "$(VENV)" "$(CACHE)/clients"
	@scripts/install-python.sh "$(CACHE)/paddle" tests/harness/paddle_libraries/requirements.txt
	@scripts/install-tools.sh "$(CACHE)/tools" $(DEPLOY_TOOLS)
	$(WITH_TOOLS) scripts/test.sh $(ARGS)

# clang-tidy reads the build's flags and its generated headers.
lint: everything tools
	$(WITH_TOOLS) scripts/lint.sh

reference: build
	python3 scripts/write_reference.py build/bin/lorafleet

format: tools
	git ls-files -z '*.h' '*.cpp' '*.cu' '*.cuh' | $(WITH_TOOLS) xargs -0 clang-format -i
	$(WITH_TOOLS) ruff format
	$(WITH_TOOLS) biome format --write

sanitize: tools
	cmake --preset $(SANITIZER) --log-level=WARNING
	cmake --build --preset $(SANITIZER) --parallel $(JOBS)
	$(WITH_TOOLS) scripts/sanitize.sh $(SANITIZER) $(ARGS)

emulated: developer-packages
	$(call configure,ON,ON)
	$(COMPILE) --target emulated_lorafleet

# With ARGS, only the kernel tests run, and get them.
emulate: emulated tools
	$(COMPILE) --target emulated_kernels_tests
	build/emulated/kernels_tests --gtest_filter='*Cuda*' $(ARGS)
	$(if $(ARGS),,$(WITH_TOOLS) LORAFLEET_BIN_DIR=build/emulated python -m pytest --device cuda tests/parity)

fuzz: tools
	@scripts/install-packages.sh fuzz
	CC=clang-16 CXX=clang++-16 cmake -S tests/fuzz -B build-fuzz -G Ninja --log-level=WARNING
	cmake --build build-fuzz --parallel $(JOBS) --target $(addprefix fuzz_,$(FUZZ))
	$(WITH_TOOLS) scripts/fuzz.sh $(FUZZ_SECONDS) $(FUZZ)

bundle: CUDA_TO_TEST := ON
bundle: everything
	PEERS=$(PEERS) scripts/bundle.sh

deb: build
	@scripts/install-packages.sh deb
	cpack --config build/CPackConfig.cmake -B dist
	@rm -rf dist/_CPack_Packages

wheel:
	@scripts/install-packages.sh
	LORAFLEET_CUDA=$(CUDA_TO_SERVE) python3 -m pip wheel --verbose --no-deps --wheel-dir dist --config-settings build-dir=build-wheel .

clean:
	rm -rf build $(addprefix build-,asan debug fuzz tsan ubsan wheel) dist

everything: developer-packages
	$(call configure,$(CUDA_TO_TEST),ON)
	$(COMPILE)

tools: developer-packages
	@scripts/install-python.sh "$(VENV)" requirements.txt
	@scripts/install-prometheus.sh "$(VENV)/bin"
	@scripts/install-tools.sh "$(CACHE)/biome" biome=2.4.10

developer-packages:
	@scripts/install-packages.sh develop
