PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
READY := .venv/.ready
UV := uv==0.13.15
LOCKED := $(BIN)/uv pip install --quiet --compile-bytecode --constraint requirements.lock
COMPILE := $(BIN)/uv pip compile pyproject.toml --quiet --python-version 3.11 --no-header --no-annotate
INSTALL := $(LOCKED) --python $(BIN)/python
# CUDA takes gigabytes, so only a host with an NVIDIA card gets it unasked.
GPU ?= $(shell nvidia-smi -L 2> /dev/null | grep -q '^GPU' && echo 1)
CUDA := $(if $(filter 1,$(GPU)),.venv/.cuda)

SUITES := test-cluster-jobs test-airflow test-cluster-parts test-launchers test-processes test-schedule test-retrainings \
	test-damage test-release test-commons test-serve test-s3 test-samples test-install test-web test-disk test-report
SLOW_SUITES := test-hosts test-airflow2 test-celery test-mishaps test-guides test-label-studio test-pages-hdfs \
	test-pages test-mlflow test-backbones test-names test-s3-store test-s3-yarn

# CI can run SUITES in parts, on a machine each. A new suite falls to the last.
PART :=
SUITES_hadoop := $(filter test-cluster-%,$(SUITES))
SUITES_schedulers := $(filter test-airflow test-launchers test-processes,$(SUITES))
SUITES_rest := $(filter-out $(SUITES_hadoop) $(SUITES_schedulers),$(SUITES))

# These need no server, but need the git history or start too many processes or runs for `make test`.
RELEASE_TESTS := tests/release/test_upgrade.py tests/release/test_readings.py tests/release/test_names.py \
	$(addprefix tests/pipeline/model/test_,default_backbone.py conversions.py serving.py forms.py stored_backbones.py)
PROCESS_TESTS := tests/gpus $(addprefix tests/pipeline/test_,lost_lease.py roles.py surroundings.py) \
	$(addprefix tests/promotion/test_,damage.py fast_clock.py promoters.py)
RETRAINING_TESTS := tests/multi_label/test_label_runs.py $(addprefix tests/promotion/test_,arrivals.py data_check.py \
	detectors.py diff.py gate_simulation.py models_command.py named_start.py out_of_fold.py prune.py relatives.py \
	review.py)

.PHONY: help setup lock lint format docs run test-fast test test-suites test-all fuzz bench $(SUITES) $(SLOW_SUITES)

help: ## List the targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t 18

setup: $(READY) $(CUDA) ## Make .venv from the lock file; GPU=1 adds CUDA on a host without a card

$(READY): requirements.lock pyproject.toml setup.py
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/python -m pip install --quiet $(UV); }
	$(INSTALL) -r pyproject.toml --extra all --extra dev --extra mlflow --extra ray
	@# tf-yarn 0.7.0 ships an empty distributed/__init__.py, which may have overwritten Dask's.
	$(INSTALL) --no-deps --reinstall-package distributed distributed
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --editable .
	touch $@

.venv/.cuda: $(READY)
	$(INSTALL) -r pyproject.toml --extra gpu
	touch $@

lock: $(READY) ## Resolve requirements.lock again, for every platform, and the locks of the tests' Airflows
	$(BIN)/uv pip compile pyproject.toml --quiet --all-extras --universal --python-version 3.11 --no-header \
		--output-file requirements.lock
	$(COMPILE) $(DEPLOYMENTS)/airflow2.in --output-file $(DEPLOYMENTS)/airflow2.lock
	$(COMPILE) $(DEPLOYMENTS)/celery.in --output-file $(DEPLOYMENTS)/celery.lock --constraint requirements.lock

lint: $(READY) ## Run ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY) ## Format the code
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format --quiet .

docs: $(READY) ## Write docs/settings.md from the docstrings of the settings
	$(BIN)/python docs/list_settings.py

run: $(READY) $(CUDA) ## Run the training DAG once on an embedded Airflow; JOB=path takes your folder or job file
	$(BIN)/python -m imagepipeline_airflow.once $(if $(JOB),"$$JOB")

# Each worker takes seconds to import its libraries. Each has one core, where idle threads would spin.
PARALLEL := OPENBLAS_NUM_THREADS=1 TF_NUM_INTRAOP_THREADS=1 TF_NUM_INTEROP_THREADS=1 \
	$(BIN)/pytest --no-skips --numprocesses=auto --maxprocesses=6 --dist=worksteal

test-fast: $(READY) ## Run the tests of pictures, sources, splits and settings, without TensorFlow or a network
	$(PARALLEL) --no-tensorflow $(addprefix tests/,data hadoop pictures)

test: $(READY) ## Run the quick tests, which need only Python
	$(PARALLEL) --durations=25 $(addprefix --ignore=tests/,backbones damage fuzz samples schedule servers) \
		$(addprefix --ignore=,$(RELEASE_TESTS) $(PROCESS_TESTS) $(RETRAINING_TESTS))

# Two at a time and the longest first, since each spends part of its time waiting for a server.
test-suites: $(READY) hadoop-jars ## Run the suites that CI runs after `make test`; PART=name picks some
	$(MAKE) --jobs=2 --keep-going --output-sync=target $(if $(PART),$(or $(SUITES_$(PART)),$(error There is no part $(PART))),$(SUITES))

test-all: test hadoop-jars ## Run every test
	$(MAKE) --jobs=2 --keep-going --output-sync=target $(SLOW_SUITES) $(SUITES) EVERY_WAY=1

test-release: $(READY) ## Check each release's store and names, train the default backbone, and test the exported forms
	$(BIN)/pytest --no-skips $(RELEASE_TESTS)

test-processes: $(READY) ## Test races, lost leases, repairs, roles and the handling of GPUs
	$(BIN)/pytest --no-skips $(PROCESS_TESTS)

test-retrainings: $(READY) ## Test what takes several whole runs: comparisons, screening, relatives and reviews
	$(BIN)/pytest --no-skips $(RETRAINING_TESTS)

test-damage: $(READY) ## Damage every kind of stored file in one way; EVERY_WAY=1 tries all four
	$(BIN)/pytest --no-skips tests/damage

test-schedule: $(READY) ## Retrain one model for thirty weeks, with accidents
	$(BIN)/pytest --no-skips tests/schedule

test-samples: $(READY) ## Test on other people's files, in the folder SAMPLE_DATA
	$(BIN)/pytest tests/samples

SUITE := tests/servers/on-loopback $(BIN)/pytest --no-skips

test-commons: $(READY) ## Test the Commons source against a real MediaWiki
	$(SUITE) tests/servers/commons

test-airflow: $(READY) ## Test against a real scheduler and API server, with a browser
	$(SUITE) tests/servers/airflow

# Each of these Airflows has ImagePipeline without extras. The stages run in .venv.
DEPLOYMENTS := tests/servers/deployments

.cache/airflows/%/.ready: $(DEPLOYMENTS)/%.lock | $(READY)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(@D) --requirements $< --editable .
	touch $@

.cache/postgres/.ready:
	micromamba create --quiet --yes --prefix "$(CURDIR)/$(@D)" --channel conda-forge postgresql=17 redis-server=8
	touch $@

test-airflow2: $(READY) .cache/airflows/airflow2/.ready .cache/postgres/.ready ## Test on Airflow 2.11's scheduler and web server; needs micromamba
	$(SUITE) $(DEPLOYMENTS)/test_airflow2.py

test-celery: $(READY) .cache/airflows/celery/.ready .cache/postgres/.ready .cache/s3/bin/weed ## Test with PostgreSQL, Celery on S3, FAB and a path prefix; needs micromamba
	$(SUITE) $(DEPLOYMENTS)/test_celery.py

test-mishaps: $(READY) ## Test `up` through restarts, a broken job file and a folder's backfill
	$(SUITE) $(DEPLOYMENTS)/test_mishaps.py

test-pages: $(READY) ## Test the Models pages and the reports in a browser, inside Airflow's frame
	$(SUITE) tests/servers/pages

test-report: $(READY) ## Test the reports and the pages of serve, score and compare in a browser
	$(SUITE) tests/servers/report

test-launchers: $(READY) ## Test training in several processes: local, MPI, Slurm and Ray
	$(SUITE) tests/servers/distributed tests/servers/launchers

# What a deployment would have, and no more. KServe's client cannot share an environment with us.
# The suite has no network, so its backbone is fetched here.
.cache/deployed/.ready: $(READY)
	for each in server card client; do $(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)/$$each; done
	$(LOCKED) --python $(@D)/server --editable '.[serve]'
	$(LOCKED) --python $(@D)/card numpy onnxruntime pillow
	$(BIN)/uv pip install --quiet --python $(@D)/client kserve==0.21.0
	HF_HUB_DISABLE_TELEMETRY=1 HF_HUB_DISABLE_UPDATE_CHECK=1 $(BIN)/hf download --quiet \
		timm/resnet18.a1_in1k config.json model.safetensors --local-dir $(@D)/resnet18
	touch $@

test-serve: .cache/deployed/.ready ## Test the server and the model card's example, each in a bare environment
	$(SUITE) tests/servers/serve

.cache/benchmarks/torch/bin/python: | $(READY)
	micromamba create --quiet --yes --prefix "$(CURDIR)/.cache/benchmarks/torch" --channel conda-forge python=3.11 pytorch-cpu=2.13
	$(BIN)/uv pip install --quiet --compile-bytecode --python $@ transformers==5.27.1 scikit-learn pillow

test-backbones: $(READY) .cache/benchmarks/torch/bin/python ## Test the real dinov2-base and siglip2-base, beside Transformers; needs micromamba
	$(BIN)/pytest --no-skips tests/backbones

# The suite has no network, so the backbone of `make run` is fetched here.
.cache/hub/.ready: | $(READY)
	HF_HUB_DISABLE_TELEMETRY=1 HF_HUB_DISABLE_UPDATE_CHECK=1 $(BIN)/hf download --quiet \
		timm/resnet18.a1_in1k config.json model.safetensors --cache-dir $(@D)
	touch $@

test-guides: $(READY) .cache/hub/.ready ## Follow the README and the guides, and compare their output; needs curl
	$(SUITE) tests/servers/guides

test-names: $(READY) ## Go from unsorted photos and five names to a promoted model, with the real SigLIP
	$(BIN)/pytest tests/servers/names

test-mlflow: $(READY) ## Test logging to a real MLflow server
	$(SUITE) tests/servers/mlflow

.cache/s3/bin/weed:
	micromamba create --quiet --yes --prefix "$(CURDIR)/.cache/s3" --channel conda-forge seaweedfs=4.18

test-s3: $(READY) .cache/s3/bin/weed ## Test sources, exports and the store on a real S3 server; needs micromamba
	$(SUITE) tests/servers/s3 --ignore=tests/servers/s3/test_yarn.py

test-s3-store: $(READY) .cache/s3/bin/weed ## Repeat the tests of races, kills, damage, gc, verify, launchers and pages on S3
	$(SUITE) --on-s3 tests/data/test_storage.py $(addprefix tests/promotion/test_,promoters.py gc.py damage.py prune.py \
		fast_clock.py review.py) tests/pipeline/test_lost_lease.py tests/damage tests/servers/launchers tests/servers/pages

test-s3-yarn: $(READY) hadoop-jars .cache/s3/bin/weed ## Run a job on YARN with its source and its store on S3
	$(ON_A_CLUSTER) tests/servers/s3/test_yarn.py

.cache/label-studio/bin/label-studio: | $(READY)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .cache/label-studio
	$(BIN)/uv pip install --quiet --python .cache/label-studio label-studio==1.23.2

test-label-studio: .cache/label-studio/bin/label-studio ## Test `pick` and corrections with a real Label Studio
	$(SUITE) tests/servers/label_studio

test-web: $(READY) ## Test manifests that list URLs
	$(SUITE) tests/servers/web

fuzz: $(READY) ## Give each of our own parsers random input for FUZZ_MINUTES (10)
	$(SUITE) --numprocesses=4 -rP tests/fuzz

test-disk: $(READY) ## Test a store on a file system that fills up
	unshare --map-root-user --mount $(BIN)/pytest --no-skips tests/servers/disk

test-install: $(READY) ## Test a wheel, and an install from a git URL, of the last commit
	$(BIN)/pytest --no-skips tests/servers/install

bench: $(READY) ## Measure speed and memory beside the alternatives; ONLY=name picks benchmarks
	$(BIN)/python -m benchmarks $(ONLY)

include docker/cluster.mk
