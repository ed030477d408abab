#!/bin/bash
# Checks that each instruction set's kernels, in the build folder $1, define weak symbols only in their own namespace.
# The linker keeps one copy of a weak symbol, which could be the one with instructions that the host lacks.
set -euo pipefail

status=0
for folder in "$1"/src/backends/CMakeFiles/talus_kernels_*.dir; do
  isa=$(basename "${folder##*talus_kernels_}" .dir)
  symbols=$(find "$folder" -name '*.o' -print0 | xargs -0 nm --defined-only --portability)
  # Matches mangled names, since a demangled one may begin with its return type. DW.ref symbols hold no code.
  strays=$(awk -v own="^_Z[A-Z]*5talus3cpu${#isa}$isa" '$2 ~ /^[WVu]$/ && $1 !~ own && $1 !~ /^DW\.ref\./ {print $1}' \
    <<<"$symbols")
  if [[ $strays ]]; then
    echo "The $isa kernels define weak symbols outside talus::cpu::$isa:"
    sort -u <<<"$strays" | c++filt
    status=1
  fi
done
exit $status
