# Each target first makes its own environment in .venv, and compiles the package if it has changed.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CYTHON := $(shell find colmajor -name '*.pyx')
COMPILED := pyproject.toml setup.py $(CYTHON) $(shell find colmajor -name '*.h') colmajor/_memory/kernel/_avx2.c
NPX := npx --yes --prefer-offline
FRONT_END := colmajor/views/_browse/browse
ORACLES ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/colmajor

# The tests start hundreds of Pythons. Each would compile the source again, and start idle threads.
unexport PYTHONDONTWRITEBYTECODE
test test-slow sanitize: export OPENBLAS_NUM_THREADS = 1

.PHONY: lab test test-plain test-slow test-versions test-windows wheels lint sanitize oracles mutants notebooks bench site test-site clean

lab:  ## start JupyterLab on your own copy of the lessons; ARGS="--port 9000"
	COLMAJOR_VENV="$(VENV)" $(PYTHON) start.py lab $(ARGS)

test: $(VENV)/with-test  ## pytest, then every lesson under strict nbval
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal -m "not slow"
	$(BIN)/python scripts/notebooks.py check
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadscope --nbval --nbval-current-env notebooks

test-plain: $(VENV)/with-test  ## `test` on the plain twins of the compiled modules
	COLMAJOR_PLAIN=1 $(MAKE) test

test-slow: $(VENV)/with-test  ## the tests that start kernels, compilers, a browser or a cluster
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal -m slow

test-windows: $(VENV)/with-zig  ## the tests and the lessons under Wine; ARGS=tests/hdf5 for a part
	$(BIN)/python scripts/wine.py $(ARGS)

test-versions: $(VENV)/with-zig  ## the tests and the lessons on the lowest libraries, and the newest Python
	$(BIN)/python scripts/versions.py $(ARGS)

wheels: $(VENV)/with-zig  ## dist/: the sdist, and wheels for Linux, Windows and all; ARGS=windows
	$(BIN)/python scripts/wheels.py $(ARGS)

lint: $(VENV)/with-lint  ## ruff, cython-lint and strict mypy; Biome and tsc, which take Node.js
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint $(CYTHON)
	$(BIN)/mypy
	$(NPX) @biomejs/biome@2.6.11 check --error-on-warnings --indent-style=space --line-width=100 $(FRONT_END).js $(FRONT_END).css
	$(NPX) --package typescript@7.1.2 tsc --noEmit --allowJs --checkJs --strict --noUncheckedIndexedAccess --target es2022 $(FRONT_END).js

sanitize: $(VENV)/with-test  ## the compiled modules' tests under AddressSanitizer (Linux, GCC)
	$(BIN)/python scripts/sanitize.py

mutants: $(VENV)/with-test  ## try slips in every model answer on its check; ARGS="04 swap32"
	$(BIN)/python scripts/mutants.py $(ARGS)

oracles: $(VENV)/with-test $(ORACLES)/keras/installed $(ORACLES)/keras-2.13/installed $(ORACLES)/tensors/installed  ## compare with real Keras, PyTorch and JAX
	rm -rf $(ORACLES)/zoo
	$(ORACLES)/keras/bin/python tests/support/keras_zoo.py keras $(ORACLES)/zoo/keras
	$(ORACLES)/keras/bin/python tests/support/keras_zoo.py tf_keras $(ORACLES)/zoo/tf_keras
	$(ORACLES)/keras-2.13/bin/python tests/support/keras_zoo.py keras $(ORACLES)/zoo/keras-2.13
	COLMAJOR_KERAS_ZOO=$(ORACLES)/zoo $(BIN)/python -m pytest tests/keras/test_against_keras.py
	$(ORACLES)/tensors/bin/python -m pytest tests/memory/test_tensors.py tests/course/test_lesson_oracles.py tests/formats/test_real_checkpoints.py
	$(ORACLES)/tensors/bin/python -m pytest --nbval --nbval-current-env notebooks/11-tensors.ipynb

notebooks: $(VENV)/with-test  ## re-execute the lessons and save their outputs
	$(BIN)/python scripts/notebooks.py run $(ARGS)

bench: $(VENV)/with-bench  ## all measurements of docs/performance.md; wants a quiet machine
	$(BIN)/python benchmarks/run.py $(ARGS)

site: $(VENV)/with-site  ## the book and JupyterLite, in site/; ARGS="--pyodide FOLDER"
	$(BIN)/python scripts/build_site.py site --overwrite $(ARGS)

test-site: $(VENV)/with-test site  ## lessons 1, 2, 4, 8, 13 and 14 in Chromium, with no outside request
	COLMAJOR_SITE=site $(BIN)/python -m pytest tests/site

clean:
	rm -rf $(VENV) build *.egg-info $(CYTHON:.pyx=.c) $(CYTHON:.pyx=.*so) $(CYTHON:.pyx=.*pyd)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit("colmajor needs Python 3.11 or later: try make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)

$(ORACLES)/keras/installed: PACKAGES = tensorflow-cpu tf-keras scipy
$(ORACLES)/keras-2.13/installed: PACKAGES = tensorflow-cpu==2.13.1  # whose last Python is 3.11
$(ORACLES)/tensors/installed: PACKAGES = torch jax timm sentence-transformers pytest hypothesis --editable .
$(ORACLES)/%/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet $(PACKAGES)
	@touch $@

$(VENV)/with-lint: $(VENV)/with-test
	$(BIN)/python -m pip install --quiet ruff cython-lint mypy types-tqdm
	@touch $@

$(VENV)/with-zig: | $(BIN)/pip
	$(BIN)/python -m pip install --quiet ziglang uv build wheel setuptools "Cython>=3.1" numpy
	@touch $@

$(VENV)/with-%: $(COMPILED) | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
