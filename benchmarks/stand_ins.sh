#!/usr/bin/env bash
# Plain against expanded on locomotion and AntMaze stand-ins of 1M rows, one JSON line for each.
# Usage: benchmarks/stand_ins.sh POLICY_FOLDER [TASK...]. It works in the current folder, and a rerun resumes.
set -euo pipefail
folder=${1:?name the folder of the policies}
shift
wanted=" $* "

# Arguments: the task, the DT's steps, the episodes for each score, and the policies.
study() {
  local task=$1 steps=$2 episodes=$3 policies=()
  [[ $wanted == "  " || $wanted == *" $task "* ]] || return 0
  for name in "${@:4}"; do policies+=(--policy "$folder/$name.npz"); done
  [ -f "$task.hdf5" ] || bgtool collect "$task" "${policies[@]}" --rows 1000000 --seed 1 --out "$task.hdf5" >&2
  bgtool compare "$task.hdf5" --episodes "$episodes" --config <(echo "dt.steps = $steps") --json
}

study hopper-medium 4000 40 rlkit_hopper_medium
study antmaze-umaze 4000 40 d4rl_ant_goal
study antmaze-medium-play 4000 40 d4rl_ant_goal
study walker2d-medium 2000 20 zoo_trpo_walker2d
study halfcheetah-medium 2000 20 rlkit_halfcheetah_medium
study hopper-medium-expert 2000 20 rlkit_hopper_medium zoo_tqc_hopper
