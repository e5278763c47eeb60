name: Benchmark

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  bench:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - run: rustup update stable --no-self-update
      - uses: Swatinem/rust-cache@v2
      # A shared runner is noisy, so a missed target is reported and fails nothing.
      - run: cargo xtask bench --json target/bench/rows.json
      - run: cat target/bench/table.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        with:
          name: benchmark
          path: |
            target/bench/table.md
            target/bench/chart.svg
            target/bench/rows.json
