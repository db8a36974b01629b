#!/usr/bin/env bash
# The paper's Table 1: all 16 of D4RL's files with 5 seeds each, one JSON line for each file.
# Usage: benchmarks/paper_table.sh FOLDER [flags for bgtool compare]. Missing files are downloaded, and a rerun resumes.
set -euo pipefail
folder=${1:?name the folder of the datasets}
shift

for task in $(python -P -c 'from bgtool.data.download import D4RL_FILES; print(*D4RL_FILES)'); do
  [ -f "$folder/$task.hdf5" ] || bgtool download "$task" --out "$folder/$task.hdf5" >&2
  bgtool compare "$folder/$task.hdf5" --env "$task" --seeds 5 --json "$@"
done
