name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  cpu:
    name: Lint, kernels and tests
    runs-on: ubuntu-latest
    container: rust:1.95-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: Swatinem/rust-cache@v2
      - run: .ci/run

  gpu:
    name: Tests and checks on a GPU
    # Code from a fork never runs on our own machine. The runner needs Rust and NVIDIA driver 580 or newer.
    if: github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: cargo xtask test --require-gpu
      - run: cargo run --release --package purlin-cli -- check --device cuda
      - run: cargo xtask bench --device cuda --json report.json
      - uses: actions/upload-artifact@v4
        with:
          name: report
          path: report.json
