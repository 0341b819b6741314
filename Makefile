PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/.installed
OTHERS := .venv-backends
DEMO := runs/demo
PYTEST := -m pytest -q -n auto --maxprocesses=4 --dist=worksteal

.PHONY: install demo test test-backends lint

install: $(INSTALLED)

# An environment cannot change its Python, so it is made anew when the project's changes.
.venv/pyvenv.cfg $(OTHERS)/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear $(@D)

$(INSTALLED): .venv/pyvenv.cfg requirements.txt setup.py
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: $(INSTALLED)
	@echo "The paper's method, in a trained model that comes with the package:"
	$(BIN)/python -m experiments.visualize --pretrained=sparse --dataset=mnist_sample --examples=500
	$(BIN)/python -m experiments.svm_eval --pretrained=sparse --dataset=mnist_sample \
		--protocol=mnist,paper,strict
	@echo "A tiny model, trained here:"
	$(BIN)/python -m experiments.train --mode=sparse --preset=tiny --dataset=mnist_sample \
		--max_steps=2000 --save_step=500 --run_dir=$(DEMO)
	$(BIN)/python -m experiments.visualize --run_dir=$(DEMO) --examples=500
	$(BIN)/python -m experiments.svm_eval --run_dir=$(DEMO) --train_size=10000 \
		--protocol=mnist,paper,strict
	@echo "Beside them, the framed model that comes with the package:"
	$(BIN)/python -m experiments.svm_eval --pretrained --dataset=mnist_sample --protocol=mnist,strict
	@echo "Now try: $(BIN)/tensorboard --logdir $(DEMO)"

test: $(INSTALLED)
	KERAS_BACKEND=tensorflow $(BIN)/python $(PYTEST)

# An environment of their own shows that JAX and PyTorch need no TensorFlow.
$(OTHERS)/.installed: $(OTHERS)/pyvenv.cfg requirements.txt setup.py
	SPARSECAPS_FOR=jax $(OTHERS)/bin/python -m pip install --quiet --editable ".[backends]"
	touch $@

test-backends: $(OTHERS)/.installed
	KERAS_BACKEND=jax $(OTHERS)/bin/python $(PYTEST) tests/backends
	KERAS_BACKEND=torch $(OTHERS)/bin/python $(PYTEST) tests/backends

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
