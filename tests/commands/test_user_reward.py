"""With `reward`, generated rewards and terminals are the user's function's."""

import numpy as np
import pytest
from toys import added_episodes, corridor

import bgtool
from bgtool import BgtoolError


def effort(observations, actions, next_observations):
    return np.sin(40 * observations[:, 0]) - actions[:, 0] ** 2, observations[:, 0] + 0.05 * actions[:, 0] > 0.6


def labelled():
    arrays = corridor()
    return arrays | {"rewards": effort(arrays["observations"], arrays["actions"], None)[0]}


@pytest.mark.parametrize("config", [{}, {"actor": {"above_error": 0}}, {"method": "paper"}])
def test_generated_rewards_are_exact_and_the_run_asks_for_the_function_again(folder, config):
    arrays = labelled()
    bgtool.fit(arrays, preset="smoke", reward=effort, config=config)
    with pytest.raises(BgtoolError, match=r"effort.*--reward"):
        bgtool.expand(out="out.hdf5")
    bgtool.expand(out="out.hdf5", reward=effort, rows=500)
    for episode in added_episodes("out.hdf5", len(arrays["rewards"])):
        rewards, terminals = effort(episode["observations"], episode["actions"], None)
        exact = slice(-1 if "method" in config else None)  # The paper's last row holds an estimate.
        np.testing.assert_allclose(episode["rewards"][exact], rewards[exact], atol=1e-5)
        np.testing.assert_array_equal(episode["terminals"], terminals)


def test_a_function_that_did_not_label_the_data_is_refused(folder):
    with pytest.raises(BgtoolError, match="relabel"):
        bgtool.fit(corridor(), preset="smoke", reward=effort)
