"""The trials of a comparison. Each leaves a JSON file, and runs only while that is missing."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bgtool import console
from bgtool.backends.dispatch import Backends
from bgtool.config import Config
from bgtool.data.dataset import Dataset
from bgtool.data.read import fingerprint, read_dataset
from bgtool.envs.probe import env_fingerprint
from bgtool.envs.replay import replay_generated
from bgtool.envs.tasks import Task
from bgtool.errors import NothingPassed
from bgtool.evaluation import policies
from bgtool.evaluation.baseline import plain_targets
from bgtool.evaluation.rollouts import Arena
from bgtool.files import remove, write_json
from bgtool.hashing import digest
from bgtool.models.policy import Policy
from bgtool.ranks import Ranks
from bgtool.runs import store
from bgtool.runs.run import Run
from bgtool.runs.store import Record
from bgtool.stages.expanding import expand_run
from bgtool.stages.fitting import fit_dataset

FROM_THE_FILE = ("verdict", "reasons", "added_rows", "unique_rows", "candidates", "accepted")


def study_identity(dataset: Dataset, task: Task, limit: int, backends: Backends) -> str:
    return digest(fingerprint(dataset), task.name, limit, backends.device.type)


@dataclass(frozen=True)
class Study:
    dataset: Dataset
    arena: Arena
    folder: Path  # holds the fitted runs, which no env has a part in
    scores: Path  # holds the trials of the env as it is now
    backends: Backends
    ranks: Ranks

    @classmethod
    def open(
        cls, dataset: Dataset, task: Task, limit: int, home: Path, backends: Backends, force: bool = False
    ) -> "Study":
        ranks, folder = Ranks(), home / study_identity(dataset, task, limit, backends)
        if force:
            ranks.first(lambda: remove(folder))
        scores = folder / f"scores-{ranks.first(lambda: env_fingerprint(task))}"
        if not scores.exists() and any(folder.glob("scores-*")):
            console.note(f"{task.name} has changed since the scores in {home} were taken, so they are taken again.")
        return cls(dataset, Arena.for_data(dataset, task, limit), folder, scores, backends, ranks)

    def expanded(self, configs: Sequence[Config]) -> list[Record]:
        """The score after fitting and expanding with each config."""

        def run(missing: dict[Path, Config]) -> None:
            for path, config in missing.items():
                with store.resumable(path, path.stem) as work:
                    write_json(path, self._expand_and_score(config, work))

        return self._results(
            [(f"expanded-seed{config.seed}-{digest(store.FORMAT_VERSION, config)}", config) for config in configs], run
        )

    def plain(self, config: Config, trials: Sequence[tuple[int, float]]) -> list[list[Record]]:
        """For each (seed, return scale), the plain DT's score at each target return."""
        limit = self.arena.limit
        targets = plain_targets(self.dataset, limit, self.arena.units)

        def run(missing: dict[Path, tuple[int, float]]) -> None:
            # A GPU trains them all at once.
            for paths in [list(missing)] if self.backends.on_gpu and missing else [[path] for path in missing]:
                runs = [missing[path] for path in paths]
                with store.resumable(paths[0], digest(runs)) as work:
                    trained = policies.train_policies(self.dataset, config.dt, limit, runs, work, self.backends)
                    for path, policy, (seed, scale) in zip(paths, trained, runs, strict=True):
                        write_json(
                            path, {"sweep": [self._score(policy, config, seed, scale, each) for each in targets]}
                        )

        named = [
            (f"plain-seed{seed}-{digest(config.dt, config.kernels, scale, targets)}", (seed, scale))
            for seed, scale in trials
        ]
        return [result["sweep"] for result in self._results(named, run)]

    def _results[Trial](
        self, named: Sequence[tuple[str, Trial]], run: Callable[[dict[Path, Trial]], None]
    ) -> list[Record]:
        trials = {self.scores / f"{name}.json": trial for name, trial in named}
        missing = [Path(path) for path in self.ranks.first(lambda: [str(path) for path in trials if not path.exists()])]
        self.ranks.each(lambda: run({path: trials[path] for path in self.ranks.share(missing)}))
        return [json.loads((self.scores / f"{name}.json").read_text()) for name, _ in named]

    def _score(self, policy: Policy, config: Config, seed: int, scale: float, target: float) -> Record:
        scored = self.arena.score(policy, target, config.dt.episodes, seed, self.backends)
        del scored["returns"], scored["episode_seeds"]
        return scored | {"return_scale": scale}

    def _expand_and_score(self, config: Config, work: Path) -> Record:
        """A file with no added rows is the plain data, and gets no score of its own."""
        run = self.folder / f"run-seed{config.seed}-{digest(store.FORMAT_VERSION, config)}"
        fit_dataset(self.dataset, run, config, self.backends, False, self.folder / "checkpoints")
        file = work / "expanded.hdf5"
        if not file.exists():
            try:
                expand_run(Run.open(run), self.dataset, file, config, self.backends, Ranks(alone=True))
            except NothingPassed as error:  # A finding, which must not cost the other trials.
                return {"run": str(run), "failure": str(error)}
        dataset = read_dataset(file)
        made = {name: dataset.provenance.get(name) for name in FROM_THE_FILE} | {"run": str(run)}
        if len(dataset) == len(self.dataset):
            return made | {"score": None, "replay": None}
        target, scale = policies.recommended(dataset, config.dt)
        runs = [(config.seed, scale)]
        (policy,) = policies.train_policies(dataset, config.dt, self.arena.limit, runs, work, self.backends)
        replay = replay_generated(dataset, self.arena.task, self.arena.units)
        return self._score(policy, config, config.seed, scale, target) | made | {"replay": replay}
