# These take too long for every push.
name: Kernel, runners and slow tests

on:
  schedule:
    - cron: "43 2 * * 0"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        target: [test-kernel, test-runners, test-slow]
    runs-on: ubuntu-latest
    timeout-minutes: 180
    container:
      # The targets install Debian 12's packages, as root.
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
      - run: bash .ci/install-services
      - run: make ${{ matrix.target }}
