"""The field benchmark: default settings on many kinds of data, as a Markdown table on stdout.

    python benchmarks/field.py FIELD_FOLDER [NAME ...] [--quick] [--label LABEL]

Finished work is kept in --out, and a rerun does only what is missing. Plain scores are shared by all labels, so after
a change to the method a new --label redoes only the expanded arm. Processes on different names may share the folder.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import field_data

import bgtool
from bgtool import console
from bgtool.config import layered, merged, read_settings
from bgtool.envs import environment
from bgtool.envs.replay import HEADLINES
from bgtool.evaluation.comparison import best_plain, percent, score_text, summarise_arm
from bgtool.evaluation.study import Study
from bgtool.files import exclusive, write_json
from bgtool.hashing import digest
from bgtool.stages.reading import open_dataset
from bgtool.stages.setup import configure

QUICK = {"dt": {"steps": 2500, "episodes": 30}}


class Case(NamedTuple):
    env: str | None = None  # where the file doesn't name it
    make: Callable[[Path, int, int], None] | None = None
    rows: int = 0
    quick_rows: int = 0
    in_quick: bool = False  # whether --quick takes it when no names are given
    task: str | None = None  # to collect. With neither this nor `make`, the file is in the field folder.
    policies: tuple[str, ...] = ()  # that collect it
    seeds: int = 3


def collected(task: str, rows: int, quick_rows: int, in_quick: bool = False) -> tuple[str, Case]:
    """OGBench has five tasks for each maze, which stand in for seeds."""
    case = Case(rows=rows, quick_rows=quick_rows, in_quick=in_quick, task=task)
    return task, case._replace(seeds=1) if task.startswith("pointmaze") else case


def stand_in(task: str, *policies: str) -> tuple[str, Case]:
    return f"{task}-1m", Case(rows=1_000_000, quick_rows=1_000_000, task=task, policies=policies)


CASES: dict[str, Case] = dict(
    [
        collected("maze2d-umaze", 1_000_000, 200_000, in_quick=True),
        collected("maze2d-medium", 2_000_000, 400_000),
        collected("maze2d-large", 4_000_000, 800_000),
        *(
            collected(f"pointmaze-{size}-stitch-task{number}", 1_000_000, quick_rows, (size, number) == ("large", 1))
            for size, quick_rows in (("medium", 200_000), ("large", 400_000), ("giant", 600_000))
            for number in range(1, 6)
        ),
        collected("pointmaze-large-navigate-task1", 1_000_000, 400_000),
        ("pendulum", Case(None, field_data.pendulum, 100_000, 100_000)),
        ("mountain-car", Case(None, field_data.mountain_car, 100_000, 100_000, in_quick=True)),
        ("changing-goal", Case(None, field_data.changing_goal, 100_000, 100_000, in_quick=True)),
        ("hopper-medium", Case("hopper-medium", in_quick=True)),
        *(
            (name, Case(name))
            for name in (
                "hopper-medium-replay",
                "hopper-medium-expert",
                "walker2d-medium-replay",
                "walker2d-medium-expert",
                "halfcheetah-medium",
                "halfcheetah-medium-expert",
                "antmaze-umaze",
            )
        ),
        ("pusht-human", Case("gym_pusht/PushT-v0", in_quick=True)),
        stand_in("antmaze-umaze", "d4rl_ant_goal"),
        *(
            stand_in(f"antmaze-{name}", "d4rl_ant_goal")
            for name in ("umaze-diverse", "medium-play", "medium-diverse", "large-play", "large-diverse")
        ),
        stand_in("hopper-medium", "rlkit_hopper_medium"),
        stand_in("hopper-medium-expert", "rlkit_hopper_medium", "zoo_tqc_hopper"),
        stand_in("walker2d-medium", "zoo_trpo_walker2d"),
        stand_in("halfcheetah-medium", "rlkit_halfcheetah_medium"),
    ]
)
# Run only when named: OGBench's other tasks.
EXTRA_CASES = dict(
    collected(f"pointmaze-{size}-navigate-task{number}", 1_000_000, 400_000)
    for size in ("medium", "large", "giant")
    for number in range(1, 6)
)


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.settings = merged(
            QUICK if options.quick else {}, layered(read_settings(options.config), {"preset": options.preset})
        )
        self.config, self.backends = configure(options.device, self.settings, {})
        self.folder = options.out / f"{'quick' if options.quick else 'full'}-data{options.data_seed}"

    def seeds(self, name: str) -> range:
        return range(self.options.seeds or (1 if self.options.quick else (EXTRA_CASES | CASES)[name].seeds))

    def result_path(self, name: str, arm: str) -> Path:
        """Named by the settings that the arm depends on, so that a table never shows another protocol's score."""
        if arm == "plain":
            return self.folder / "plain" / name / f"{digest(self.config.dt, len(self.seeds(name)))}.json"
        key = digest(json.dumps(self.settings, sort_keys=True), len(self.seeds(name)))
        return self.folder / "expanded" / self.options.label / name / f"{key}.json"

    def data(self, name: str, case: Case) -> Path:
        if not (case.make or case.task):
            return self.options.field / f"{name}.hdf5"
        path = self.folder / "data" / (name if case.make is field_data.changing_goal else f"{name}.hdf5")
        with exclusive(path.with_name(f"making-{name}"), wait=True):
            if not path.exists():
                rows, seed = case.quick_rows if self.options.quick else case.rows, self.options.data_seed
                if case.make:
                    case.make(path, rows, seed)
                else:
                    policies = [self.options.policies / f"{policy}.npz" for policy in case.policies]
                    bgtool.collect(case.task, path, rows=rows, seed=seed, policies=policies)
        return path

    def run(self, name: str, arm: str) -> None:
        if (result := self.result_path(name, arm)).exists():
            return
        case, began = (EXTRA_CASES | CASES)[name], time.monotonic()
        console.note(f"=== {name}: {arm}")
        dataset = open_dataset(self.data(name, case), case.env, None, None)
        if (task := environment.find_task(dataset, case.env)) is None:
            raise bgtool.BgtoolError(f"The env of {name} is not available.")
        limit = environment.episode_limit(dataset, case.env, None, task)
        study = Study.open(dataset, task, limit, result.parent, self.backends)
        if arm == "plain":
            found = best_plain(study, self.config, self.seeds(name), one_scale=self.options.quick)
        else:
            seeded = partial(configure, self.options.device, self.settings)
            configs = [seeded({"env": case.env, "seed": seed})[0] for seed in self.seeds(name)]
            found = {"trials": study.expanded(configs)}
        write_json(result, found)
        console.note(f"=== {name}: {arm} took {(time.monotonic() - began) / 60:.1f} minutes")

    def row(self, name: str) -> list[str]:
        paths = (self.result_path(name, arm) for arm in ("plain", "expanded"))
        plain, expanded = (json.loads(path.read_text()) if path.exists() else None for path in paths)
        arm: dict[str, Any] = summarise_arm(expanded["trials"], plain) if expanded else {}
        scores = arm.get("scores", [])
        each = f" ({', '.join(f'{score:.0f}' for score in scores)})" if len(scores) > 1 else ""
        return [
            name,
            score_text(plain or {}),
            score_text(arm) + each,
            arm.get("verdict") or "",
            *(percent(arm.get(key)) for key in HEADLINES),
        ]

    def table(self, names: list[str]) -> str:
        header = ["Data", "Plain", "Expanded", "Verdict", *HEADLINES.values()]
        return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *map(self.row, names)))


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("field", type=Path, help="the folder of field files, each NAME.hdf5")
    parser.add_argument("names", nargs="*", help=f"names or patterns such as 'hopper*', of: {', '.join(CASES)}")
    parser.add_argument("--policies", type=Path, help="collect the *-1m rows; default: FIELD_FOLDER/../policies")
    parser.add_argument("--out", type=Path, default=Path("runs/field"))
    parser.add_argument("--label", default=bgtool.__version__, help="names this version of the method")
    parser.add_argument("--arm", choices=("both", "plain", "expanded", "none"), default="both", help="what to run")
    parser.add_argument("--quick", action="store_true", help="one seed, a short DT, less data and fewer datasets")
    parser.add_argument("--seeds", type=int, help="training seeds; default: 3, or 1 with --quick and for pointmaze-*")
    parser.add_argument("--data-seed", type=int, default=0)
    parser.add_argument("--preset")
    parser.add_argument("--device")
    parser.add_argument("--config", type=Path, help="settings to try in place of the defaults")
    options = parser.parse_intermixed_args(arguments)
    names = [] if options.names else [name for name, case in CASES.items() if case.in_quick or not options.quick]
    for pattern in options.names:
        matches = [pattern] if pattern in EXTRA_CASES else [name for name in CASES if fnmatch(name, pattern)]
        names += matches or parser.error(f"no dataset is called {pattern}")
    options.policies = options.policies or options.field.parent / "policies"
    options.names = list(dict.fromkeys(names))
    return options


def main(arguments: list[str] | None = None) -> int:
    options, failed = parse(arguments), False
    benchmark = Benchmark(options)
    for name in options.names:
        for arm in {"both": ["plain", "expanded"], "none": []}.get(options.arm, [options.arm]):
            try:
                with redirect_stdout(sys.stderr):  # Some envs print.
                    benchmark.run(name, arm)
            except bgtool.BgtoolError as error:  # One missing file or env must not cost the other rows.
                console.warn(f"{name}, {arm}: {error}")
                failed = True
        console.note(" | ".join(benchmark.row(name)))
    print(benchmark.table(options.names))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
