name: matrix

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    env:
      CUMULANT_REQUIRE_FRAMEWORKS: "1"
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      - run: sudo apt-get update && sudo apt-get install -y libgomp1 libquadmath0
      - run: make lint-javascript test

  # tox.ini is the one list of releases.
  plan:
    runs-on: ubuntu-24.04
    outputs:
      releases: ${{ steps.list.outputs.releases }}
    steps:
      - uses: actions/checkout@v7
      - id: list
        run: |
          releases=$(pipx run tox list -q --no-desc -m matrix | grep '^py3' | jq -Rcn '[inputs]')
          echo "releases=$releases" >> "$GITHUB_OUTPUT"

  # The default environments must be no worse than baselines/.
  gate:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        environment: [numpy, torch, jax, tensorflow, mxnet]
    env:
      TOXENV: ${{ matrix.environment }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - run: sudo apt-get update && sudo apt-get install -y libgomp1 libquadmath0
      - run: pip install tox tox-uv # uv downloads the Python that the environment needs
      - run: tox run -- --profile quick --baseline baselines --junit junit.xml --markdown summary.md
      - if: ${{ !cancelled() && hashFiles('summary.md') != '' }}
        run: cat summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: junit-${{ matrix.environment }}
          path: junit.xml

  # A survey: it fails only on a crash, since its findings are its result.
  release:
    needs: plan
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        environment: ${{ fromJSON(needs.plan.outputs.releases) }}
    env:
      TOXENV: ${{ matrix.environment }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - run: sudo apt-get update && sudo apt-get install -y libgomp1 libquadmath0
      - run: pip install tox tox-uv # uv downloads the Python that the environment needs
      - run: tox run -- --profile quick
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: results-${{ matrix.environment }}
          path: cumulant-results/*.json

  report:
    needs: release
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v8
        with:
          pattern: results-*
          path: cumulant-results
      - run: pipx run tox run -e report
      - uses: actions/upload-artifact@v7
        with:
          name: report
          path: report.html
          if-no-files-found: error
