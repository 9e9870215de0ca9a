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
    # Code from a fork never runs on our own machine. The runner needs Rust, Python, xz, NVIDIA driver 580 or newer,
    # NCCL, and the CUDA 13.0 toolkit, for compute-sanitizer and for candle. The baseline that it is compared with is an H100's.
    if: github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: cargo xtask test --require-gpu
      - run: cargo xtask ranks --nccl
      - run: cargo xtask candle --cuda
      - run: cargo xtask python
      - run: cargo xtask bundle
      - run: target/purlin-bundle/run.sh check
      - run: target/purlin-bundle/run.sh portable
      - run: target/purlin-bundle/run.sh memcheck
      - run: target/purlin-bundle/run.sh racecheck
      - run: target/purlin-bundle/run.sh bench --json report.json
      - uses: actions/upload-artifact@v4
        with:
          name: report
          path: report.json
      - run: target/purlin-bundle/purlin compare fixtures/bench/h100.json report.json
