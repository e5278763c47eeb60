# Builds the packages, and runs a job on each. Publishing them is left to a person.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, macos-15-intel, windows-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          # The oldest that the wheel supports.
          python-version: "3.10"
      - run: rustup update stable --no-self-update
      - run: cargo xtask package wheel
      - uses: actions/upload-artifact@v6
        with:
          name: wheel-${{ matrix.os }}
          path: target/dist
          if-no-files-found: error

  crates:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          # Cargo and pip install from this checkout's URL.
          fetch-depth: 0
      - run: rustup update stable --no-self-update
      - run: rustup target add aarch64-apple-darwin x86_64-pc-windows-msvc
      - run: cargo xtask package crates git pip features targets
      - uses: actions/upload-artifact@v6
        with:
          name: crates
          path: target/dist
          if-no-files-found: error
