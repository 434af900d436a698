# For machines with no ROS 2: everything, ROS included, is installed into .venv.

PYTHON ?= $(firstword $(foreach v,3 3.12 3.11 3.10,$(shell python$(v) -c \
	'import sys; (3, 10) <= sys.version_info < (3, 13) and print("python$(v)")' 2>/dev/null)))
BIN := .venv/bin
INSTALLED := .venv/installed
OPEN3D_LIBRARIES := libusb-1.0-0 libgl1 libegl1 libgomp1 libx11-6

# A sourced ROS install would mix its own libraries with the wheels'.
unexport PYTHONPATH AMENT_PREFIX_PATH CMAKE_PREFIX_PATH LD_LIBRARY_PATH RMW_IMPLEMENTATION _ROS_WHEELS_BOOTSTRAP_COMPLETE
# The tests start hundreds of processes, and without cached bytecode each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE
export ROS_AUTOMATIC_DISCOVERY_RANGE ?= LOCALHOST

.PHONY: install demo lint test test-kilted benchmark

install: $(INSTALLED)
	@$(BIN)/python tools/generate_interfaces.py

$(INSTALLED): setup.py tools/pins.txt tools/generator-requirements.txt
	@test -n "$(PYTHON)" || { echo "This needs Python 3.10, 3.11 or 3.12; name one with: make PYTHON=..."; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "Installing about 1.5 GB of packages into .venv; this takes a few minutes."
	$(BIN)/pip install --quiet -c tools/pins.txt -r tools/generator-requirements.txt -e '.[ros,render,cluster,test]'
	@sh tools/system_packages.sh $(OPEN3D_LIBRARIES)
	@echo "Compiling the kernels."
	@$(BIN)/terrain-recon compile
	@touch $@

# The real rviz2, where there is one, needs the environment that the lines above hide.
demo: install
	@RVIZ_AMENT_PREFIX_PATH="$(AMENT_PREFIX_PATH)" RVIZ_LD_LIBRARY_PATH="$(LD_LIBRARY_PATH)" sh tools/demo.sh

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	@if command -v biome >/dev/null; then biome ci --error-on-warnings; else echo "Without Biome, the web page's code is not checked."; fi

# Sorted by their number of tests, the slow ROS files would come last, and all but one worker would wait for them.
test: lint
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

test-kilted: install
	sh tools/test_kilted.sh

benchmark: install
	$(BIN)/python -m benchmarks
