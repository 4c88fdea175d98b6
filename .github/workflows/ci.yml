name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        target: [test, test-slow, examples]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - if: matrix.target == 'test-slow'
        uses: mamba-org/setup-micromamba@v2
      - run: make ${{ matrix.target }}

  wheels:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: make wheels
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/
          if-no-files-found: error

  try-wheel:
    needs: wheels
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 10
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
      - run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq libbpf1 python3-venv
          python3 -m venv env
          env/bin/pip install ./jtrace-*-linux_"$(uname -m)".whl
          sudo env/bin/jtrace demo --backend bpf
