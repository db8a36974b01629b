"""`load_policy`: a stored policy, ready for the user's own control loop."""

from pathlib import Path

from bgtool.backends.dispatch import Backends, choose_device
from bgtool.evaluation.acting import Agent, Pilot
from bgtool.runs.policy import StoredPolicy


def load_policy(path: Path | str, *, device: str = "cpu") -> Agent:
    """The policy that `train-dt` wrote, with `reset()` and `act(observation, reward)`. It needs no simulator."""
    stored = StoredPolicy.open(path)
    backends = Backends(choose_device(device), stored.config.kernels)
    policy, facts = stored.weights(backends), stored.manifest
    pilot = Pilot(policy, backends, stored.reward_units)
    return Agent(pilot, stored.target_return, policy.state_size, facts["observation_keys"], facts.get("action_bounds"))
