import json
import sys

import gymnasium
import minari
import pytest

from bgtool.envs.tasks import minari_task, resolve_task
from bgtool.errors import BgtoolError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    evaluation = gymnasium.wrappers.ClipAction(gymnasium.make("Pendulum-v1", max_episode_steps=50))
    minari.create_dataset_from_buffers("pendulum-v0", [], env="Pendulum-v1", eval_env=evaluation)
    return tmp_path / "pendulum-v0"


def edit_spec(folder, key, **changes):
    path = folder / "data/metadata.json"
    metadata = json.loads(path.read_text())
    path.write_text(json.dumps(metadata | {key: json.dumps(json.loads(metadata[key]) | changes)}))


def test_the_evaluation_env_is_used(folder):
    task = minari_task(folder, (), (-100, 0), False)
    assert (task.limit, task.state_size, task.action_size, task.score(-25)) == (50, 3, 1, 75)
    assert resolve_task(task.name).make(2).reset([0, 1]).shape == (2, 3)


@pytest.mark.parametrize("key", ["env_spec", "eval_env_spec"])
@pytest.mark.parametrize(
    "changes",
    [
        {"entry_point": "lab_envs:PendulumEnv"},
        {"additional_wrappers": [{"name": "ClipAction", "entry_point": "lab_envs:ClipAction", "kwargs": {}}]},
    ],
)
def test_other_code_needs_trust(folder, monkeypatch, key, changes):
    (folder / "lab_envs.py").write_text(
        "from gymnasium.envs.classic_control import PendulumEnv\nfrom gymnasium.wrappers import ClipAction\n"
    )
    monkeypatch.syspath_prepend(folder)
    sys.modules.pop("lab_envs", None)
    edit_spec(folder, key, **changes)
    with pytest.raises(BgtoolError, match=r"lab_envs.*--env trusted-minari:"):
        minari_task(folder, (), None, False)
    assert "lab_envs" not in sys.modules
    assert resolve_task(f"trusted-minari:{folder}").limit == 50


def test_a_folder_that_is_no_dataset(tmp_path):
    with pytest.raises(BgtoolError, match="Could not read"):
        minari_task(tmp_path, (), None, False)


def test_a_published_dataset(sample_data):
    pytest.importorskip("gymnasium_robotics")
    task = minari_task(sample_data / "real/minari/D4RL/door/human-v2", (), None, False)
    assert (task.limit, task.state_size, task.action_size) == (200, 39, 28)
    assert task.score(2940.578) == pytest.approx(100)
