#!/bin/bash
# Checks the CUDA back end on a GPU, with no network, in at most 8 minutes.
#
#   tools/gpu_check.sh bundle [BUILD [BUNDLE]]   where it was built: collects what the check needs, in dist/gpu
#   dist/gpu/gpu_check.sh [LOGS [FLAGS...]]      on the GPU machine; FLAGS go to bench/gpu_targets.py
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")

bundle() {
  local root=$here/.. build=${1:-build} out=${2:-dist/gpu}
  if [[ ! -f $build/libtalus-cuda.so ]]; then
    echo "$build has no libtalus-cuda.so: run make build-tests CMAKE_FLAGS=-DTALUS_CUDA=ON" >&2
    exit 1
  fi
  mkdir -p "$out/bin" "$out/lib"
  install -s "$build/talus" "$build/tests/ops_test" "$build/tests/cuda_test" "$out/bin"
  install -s "$build/libtalus-cuda.so" "$out/lib"
  # The GPU machine brings its own C library, driver and cuBLASLt.
  ldd "$out"/bin/* "$out/lib/libtalus-cuda.so" | awk '$2 == "=>" && $3 ~ /^\// { print $3 }' | sort -u |
    grep -Ev '/lib(c|m|dl|rt|pthread|resolv|cublasLt)\.so' | xargs cp -L -t "$out/lib"
  cp -r "$root/tests/data/checkpoints" "$root/bench/gpu_targets.py" "$root/tools/gpu_check.sh" "$out"
  local bytes
  bytes=$(du -sb "$out" | cut -f1)
  echo "$out: $((bytes / 1000000)) MB"
  if ((bytes >= 50000000)); then
    echo "the bundle must stay under 50 MB" >&2
    exit 1
  fi
}

# step NAME SECONDS COMMAND...
step() {
  local name=$1 limit=$2 start=$SECONDS verdict=passed
  shift 2
  timeout --kill-after=5 "$limit" "$@" >"$logs/$name.log" 2>&1 || verdict="FAILED with status $?"
  echo "$name: $verdict in $((SECONDS - start)) s" | tee -a "$logs/summary.txt"
}

check() {
  logs=${1:-gpu-check-logs}
  shift || true
  mkdir -p "$logs"
  : >"$logs/summary.txt"
  local bundled=(env "LD_LIBRARY_PATH=$here/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" TALUS_TEST_DEVICE=cuda
    "TALUS_CUDA_CHECKPOINTS=$here/checkpoints")
  local ops=("$here/bin/ops_test" '--gtest_filter=Devices/*') cuda=$here/bin/cuda_test
  local sanitize=(compute-sanitizer --error-exitcode 1 --report-api-errors no --tool)

  # These share the GPU. The benchmark has it alone.
  step ops 150 "${bundled[@]}" "${ops[@]}" &
  step checkpoints 150 "${bundled[@]}" "$cuda" '--gtest_filter=-CudaRanks.*' &
  step memcheck 150 "${bundled[@]}" "${sanitize[@]}" memcheck "${ops[@]}" &
  step racecheck 150 "${bundled[@]}" "${sanitize[@]}" racecheck "${ops[@]}" &
  step memcheck-graphs 150 "${bundled[@]}" "${sanitize[@]}" memcheck "$cuda" \
    '--gtest_filter=*StaysClose/qwen3:*StaysClose/qwen3_moe:*StaysClose/deepseek_v32' &
  if (($(nvidia-smi --list-gpus | wc -l) >= 3)); then
    step ranks 150 "${bundled[@]}" "$cuda" '--gtest_filter=CudaRanks.*' &
  else
    echo "ranks: skipped, since it needs three GPUs" | tee -a "$logs/summary.txt"
  fi
  wait
  step benchmark $((470 - SECONDS)) python3 -u "$here/gpu_targets.py" "$here/bin/talus" --libraries "$here/lib" "$@"
  cat "$logs/benchmark.log"
  ! grep -q FAILED "$logs/summary.txt"
}

if [[ ${1:-} == bundle ]]; then
  shift
  bundle "$@"
else
  check "$@"
fi
