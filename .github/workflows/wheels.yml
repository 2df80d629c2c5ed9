name: Wheels

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  # pyproject.toml says which wheels are built, and how each is tested.
  wheels:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install 'cibuildwheel>=3,<4' && cibuildwheel --output-dir dist
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.system }}
          path: dist/*.whl

  # ci.yml runs these on x86-64.
  kernels:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: cmake --preset test -G Ninja && cmake --build build/test --target tests
      - run: build/test/tests/cpp/tests --gtest_brief=1
