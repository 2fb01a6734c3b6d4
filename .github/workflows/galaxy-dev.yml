# A failure here names a part of Galaxy that has changed, before that change is released.
name: Contract with Galaxy's development branch

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  contract:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          path: tpv-oom
          persist-credentials: false
      - uses: actions/checkout@v5
        with:
          repository: galaxyproject/galaxy
          ref: dev
          path: galaxy
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install Galaxy's dependencies, and then tpv-oom, as a site does
        run: |
          pip install uv
          uv pip install --system --requirement galaxy/lib/galaxy/dependencies/pinned-requirements.txt
          uv pip install --system ./tpv-oom pykube-ng pytest
      - run: pytest tests/contract
        working-directory: tpv-oom
        env:
          PYTHONPATH: ${{ github.workspace }}/galaxy/lib
