import pytest
import torch
from cpu_kernels.accuracy import assert_as_accurate

from bgtool.backends import cpu
from bgtool.branches.filter import Candidates, filter_branches


def candidates(segments, branches, horizon, terminal_rate=0.05):
    shape = segments, branches, horizon
    rank = torch.randint(4, shape[:2]).float()  # Many ties.
    rank[torch.rand(shape[:2]) < 0.1] = torch.nan
    rank[torch.rand(shape[:2]) < 0.1] = -torch.inf
    steps = 0.2 * torch.randn(shape), torch.randn(shape), torch.rand(shape) < terminal_rate
    return Candidates(torch.randn(segments), torch.randn(segments), *steps, rank)


@pytest.mark.parametrize("shape", [(1, 1, 1), (301, 1, 10), (77, 3, 7), (130, 32, 10), (9, 37, 33), (2, 2500, 2)])
@pytest.mark.parametrize("terminal_rate", [0, 0.05])
def test_matches_float64(shape, terminal_rate):
    given = candidates(*shape, terminal_rate)
    precise = Candidates(*(field.double() if field.is_floating_point() else field for field in given))
    exact_errors, exact_best = filter_branches(precise, 0.97, 0.5)
    errors, best = cpu.filter_branches(given, 0.97, 0.5)
    assert_as_accurate(errors, filter_branches(given, 0.97, 0.5)[0], exact_errors)
    assert torch.equal(best, exact_best)


def test_a_nan_rejects_its_branch_unless_it_follows_a_terminal():
    given = candidates(40, 11, 5, 0.3)
    for field in given.rewards, given.q_values:
        field[torch.rand(field.shape) < 0.1] = torch.nan
    torch.testing.assert_close(cpu.filter_branches(given, 0.9, 1), filter_branches(given, 0.9, 1), equal_nan=True)


def test_a_segment_depends_on_nothing_else(threads):
    given = candidates(5000, 13, 10)
    threads(1)
    errors, best = cpu.filter_branches(given, 0.99, 0.5)
    threads(3)
    for part in slice(None), slice(5, 900, 3), slice(0):
        ours = cpu.filter_branches(Candidates(*(field[part] for field in given)), 0.99, 0.5)
        assert torch.equal(ours[0], errors[part]) and torch.equal(ours[1], best[part])


@pytest.mark.parametrize("name", Candidates._fields)
def test_checks_its_arguments(name):
    given = candidates(4, 3, 2)
    for wrong in getattr(given, name)[1:], getattr(given, name).double():
        with pytest.raises(ValueError, match="must"):
            cpu.filter_branches(given._replace(**{name: wrong}), 0.99, 0.5)
