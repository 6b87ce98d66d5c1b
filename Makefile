PYTHON ?= python3
TOX = .venv/bin/tox
RUN = .venv/bin/python scripts/run_environments.py

.PHONY: report test lint-javascript baselines

report: $(TOX)
	$(RUN) report

test: $(TOX)
	$(RUN) test

lint-javascript:
	npm ci --no-audit --no-fund
	npm run lint

# Records the default environments again. Review the diff before you commit it.
baselines: $(TOX)
	$(TOX) run -e numpy,torch,jax,tensorflow,mxnet \
		-x 'testenv.commands=cumulant check -f {env:FRAMEWORK} {posargs}' \
		-- --profile quick --baseline baselines --update-baseline --prune

# Runs outside the checkout, where pyenv does not demand the release in .python-version.
$(TOX): Makefile
	cd / && $(PYTHON) -m venv --clear "$(CURDIR)/.venv"
	.venv/bin/pip install --quiet "tox>=4.71" "tox-uv>=1.40"
