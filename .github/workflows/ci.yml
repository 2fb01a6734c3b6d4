name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    container:
      # .ci/run installs Debian 12's packages, as root.
      image: python:3.11-bookworm
      # The tests kill servers and jobs, and something has to reap the orphans.
      options: --init
    steps:
      - uses: actions/checkout@v5
        with:
          # The upgrade tests install earlier releases from their commits.
          fetch-depth: 0
          persist-credentials: false
      - name: Let root use the checkout
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
          generate-run-shell: false
      - run: .ci/run
