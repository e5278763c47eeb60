name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  everything:
    runs-on: ubuntu-latest
    container:
      # Debian packages both versions of clang that the tests need.
      image: rust:1.95-bookworm
      # Ray's tests make a network namespace, and keep their objects in shared memory. The tests
      # that kill processes need an init that reaps them.
      options: --privileged --shm-size=4g --init
    env:
      STEPWELL_NO_SKIPS: 1
    steps:
      - uses: actions/checkout@v6
        with:
          # The API is compared with that of the released commit.
          fetch-depth: 0
      # The checkout belongs to another user than the container's.
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: Swatinem/rust-cache@v2
      - run: bash .ci/run

  portable:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v6
      - run: rustup update stable --no-self-update
      - uses: Swatinem/rust-cache@v2
      - run: >-
          cargo test --locked --no-fail-fast -p stepwell-batch -p stepwell-dreamer
          -p stepwell-replay -p stepwell-returns -p stepwell-streams

  api:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
      # cargo-semver-checks reads the rustdoc of only some compilers.
      - run: rustup default 1.95.0
      - uses: Swatinem/rust-cache@v2
      - run: cargo xtask api

  workflows:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - uses: docker://rhysd/actionlint:1.7.12
