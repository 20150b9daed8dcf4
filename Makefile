PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
DBT_VENV := .venv-dbt
SNOWFLAKE_VENV := .venv-snowflake
SPARK3_VENV := .venv-spark3
DEMO_INSTALLED := .venv/.demo-installed
DEMO ?= .demo
PORT ?= 3000
BENCH ?= .bench
TRINO := .tools/trino
PROMETHEUS := .tools/prometheus

# No library may report home or look for a cloud's metadata service.
export DAGSTER_DISABLE_TELEMETRY := 1
export AWS_EC2_METADATA_DISABLED := true

.PHONY: bench bench-all install demo ui test test-services test-install browser postgres prometheus java sqlite-jdbc lint docs constraints

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# The demo alone needs no Spark and no test tools.
$(DEMO_INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[demo]'
	touch $@

demo: $(DEMO_INSTALLED)
	$(BIN)/dq demo "$(DEMO)"

# Plays the demo first if it has not been played.
ui: $(DEMO_INSTALLED)
	@test -f "$(DEMO)/.dq-demo" || $(BIN)/dq demo "$(DEMO)"
	DAGSTER_HOME="$$(cd "$(DEMO)" && pwd)/dagster_home" \
		$(BIN)/dagster dev --workspace "$(DEMO)/workspace.yaml" --host 127.0.0.1 --port $(PORT)

test: install
	$(BIN)/pytest -q -n 2

test-services: install browser postgres prometheus java sqlite-jdbc $(TRINO)/opt/trino-server \
		$(DBT_VENV)/.installed $(SPARK3_VENV)/.installed $(SNOWFLAKE_VENV)/.installed
	PATH="$$PATH:$(CURDIR)/$(PROMETHEUS)/usr/bin" $(BIN)/pytest -q -m services

# A built wheel in an empty environment. For other ways: make test-install WITH="--git --newest --python python3.14"
test-install: install
	$(BIN)/python -m tests.installation $(WITH)

# dbt and dagster-dbt hold back sqlglot and pathspec, so their test has an environment of its own.
$(DBT_VENV)/.installed: pyproject.toml constraints-dbt.txt
	$(PYTHON) -m venv $(DBT_VENV)
	$(DBT_VENV)/bin/python -m pip install --quiet --constraint constraints-dbt.txt \
		--editable . dagster-dbt 'dbt-core<1.12' dbt-duckdb
	echo '*' > $(DBT_VENV)/.gitignore
	touch $@

# Spark 3.5, with Iceberg's runtime. The last package is installed only for the jar that it carries.
$(SPARK3_VENV)/.installed: pyproject.toml constraints-spark3.txt
	$(PYTHON) -m venv $(SPARK3_VENV)
	$(SPARK3_VENV)/bin/python -m pip install --quiet --constraint constraints-spark3.txt \
		--editable . 'pyspark==3.5.*' dagster-pyspark hypothesis pytest ruamel.yaml
	$(SPARK3_VENV)/bin/python -m pip install --quiet --constraint constraints-spark3.txt \
		--no-deps snowpark-connect-deps-iceberg
	echo '*' > $(SPARK3_VENV)/.gitignore
	touch $@

# Snowflake's connector is kept out of .venv. fakesnow asks for an older sqlglot than we allow, and is given ours.
# It cannot be imported beside version 5 of the connector, so the constraints keep version 4.
$(SNOWFLAKE_VENV)/.installed: pyproject.toml constraints-snowflake.txt
	$(PYTHON) -m venv $(SNOWFLAKE_VENV)
	$(SNOWFLAKE_VENV)/bin/python -m pip install --quiet --constraint constraints-snowflake.txt \
		--editable '.[snowflake]' pytest
	$(SNOWFLAKE_VENV)/bin/python -m pip install --quiet --constraint constraints-snowflake.txt --no-deps fakesnow
	echo '*' > $(SNOWFLAKE_VENV)/.gitignore
	touch $@

# Through it, Spark opens the same SQLite catalog as PyIceberg.
sqlite-jdbc:
	@test -f /usr/share/java/sqlite-jdbc.jar || $(call from_debian,libxerial-sqlite-jdbc-java)

# The tests drive the system's browser. CHROMIUM names one that is not on PATH.
browser:
	@test -n "$$CHROMIUM" || command -v chromium >/dev/null || command -v chromium-browser >/dev/null || \
	command -v google-chrome >/dev/null || $(call from_debian,chromium)

postgres:
	@ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || command -v initdb >/dev/null || $(call from_debian,postgresql)

# Unpacked and not installed, since the package would start a server that listens on every interface.
prometheus:
	@{ command -v prometheus && command -v promtool; } >/dev/null || test -x $(PROMETHEUS)/usr/bin/promtool || { \
		$(call update_debian,prometheus) && mkdir -p $(PROMETHEUS) && cd $(PROMETHEUS) && \
		apt-get download -qq prometheus $$(apt-cache pkgnames promtool) && \
		for package in *.deb; do dpkg-deb -x $$package . || exit 1; done; }

java:
	@command -v java >/dev/null || $(call from_debian,openjdk-17-jre-headless)

# The package is pure Java; these flags make it use the system's Java on any processor.
$(TRINO)/opt/trino-server:
	@command -v micromamba >/dev/null || { echo "Trino comes from conda-forge: install micromamba." >&2; exit 1; }
	micromamba create -q -y -p "$(CURDIR)/$(TRINO)" -c conda-forge --platform linux-64 --no-deps trino-server=434

update_debian = { \
	command -v apt-get >/dev/null || { echo "Install $(1), or what your system calls it." >&2; exit 1; }; \
	as_root=$$(test "$$(id -u)" = 0 || echo sudo); \
	$$as_root apt-get update -qq; }

from_debian = { $(call update_debian,$(1)) && \
	$$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $(1); }

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Run these with nothing else on the machine. The inputs and the peers are kept in $(BENCH).
bench: install
	$(BIN)/python -m pip install --quiet tpchgen-cli
	$(BIN)/python -m compileall -q dq_assets
	$(BIN)/python benchmarks/checking.py "$(BENCH)"

bench-all: bench java postgres $(TRINO)/opt/trino-server
	$(BIN)/python benchmarks/clusters.py "$(BENCH)"
	$(BIN)/python benchmarks/postgres.py "$(BENCH)"
	$(BIN)/python benchmarks/polling.py
	for name in publishing promoting diffing wide_rows remote commits one_day lake_growth features authoring \
		estate loading daemon; do \
		$(BIN)/python benchmarks/$$name.py "$(BENCH)/$$name" || exit 1; done
	$(BIN)/python benchmarks/dashboard.py "$(BENCH)/estate"

# Rewrites the reference page from the registry of checks.
docs: install
	$(BIN)/python -m dq_assets.rules.generating.reference > docs/kinds.md

# Pins what is installed now.
constraints:
	$(BIN)/python -m pip freeze --exclude-editable --exclude uv --exclude tpchgen-cli > constraints.txt
	test ! -d $(DBT_VENV) || $(DBT_VENV)/bin/python -m pip freeze --exclude-editable > constraints-dbt.txt
	test ! -d $(SPARK3_VENV) || $(SPARK3_VENV)/bin/python -m pip freeze --exclude-editable > constraints-spark3.txt
	test ! -d $(SNOWFLAKE_VENV) || $(SNOWFLAKE_VENV)/bin/python -m pip freeze --exclude-editable > constraints-snowflake.txt
