#!/usr/bin/env bash
# Proves a bundle on a GPU host.
set -uo pipefail

here=$(cd "$(dirname "$0")" && pwd)
export PURLIN_BIN="$here/purlin" PURLIN_FIXTURES="$here/fixtures"

usage() {
  cat <<'EOF'
Usage: run.sh [STEP [ARGS...]]

Without a step, runs all but the last in this order.

  tests       The tests that need a GPU; ARGS go to each test program
  check       purlin check ARGS
  portable    The same on the compute_80 PTX, which is what later cards run
  memcheck    The same under compute-sanitizer's memcheck, by default on a few cases, and then each kind of cluster
  racecheck   The same under compute-sanitizer's racecheck
  bench       purlin bench ARGS
  nccl        The tests of slabs over NCCL, which need libnccl.so
EOF
}

run_tests() {
  local program status=0
  for program in "$here"/tests/*; do
    "$program" --ignored --skip over_nccl "$@" || status=1
  done
  return "$status"
}

sanitize() {
  local tool=$1
  shift
  [[ " $*" == *" --cases"* ]] || set -- "$@" --cases 8
  local sanitizer=(compute-sanitizer --tool "$tool" --error-exitcode 1)
  "${sanitizer[@]}" "$PURLIN_BIN" check --device cuda "$@" &&
    "${sanitizer[@]}" "$here/tests/dense-it" --ignored every_kind_of_cluster
}

run_step() {
  local step=$1
  shift
  case $step in
    tests) run_tests "$@" ;;
    check | bench) "$PURLIN_BIN" "$step" --device cuda "$@" ;;
    portable) CUDA_FORCE_PTX_JIT=1 run_step check "$@" ;;
    memcheck | racecheck) sanitize "$step" "$@" ;;
    nccl) "$here/tests/stencil-ranks-it" --ignored --test-threads 1 "$@" ;;
    help | --help | -h) usage ;;
    *) usage >&2; return 2 ;;
  esac
}

if (($# > 0)); then
  run_step "$@"
  exit
fi

"$PURLIN_BIN" info --device cuda || exit
failed=()
for step in tests check portable memcheck racecheck bench; do
  echo "== $step" >&2
  run_step "$step" || failed+=("$step")
done
if ((${#failed[@]} > 0)); then
  echo "error: these steps failed: ${failed[*]}" >&2
  exit 1
fi
