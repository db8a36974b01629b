import pytest
import torch
from cpu_kernels.accuracy import assert_as_accurate

from bgtool.backends import cpu
from bgtool.backends.neighbours import nearest_anchors
from bgtool.branches.support import support_excess


@pytest.mark.parametrize(("count", "size"), [(1, 1), (32, 2), (33, 4), (257, 39), (2048, 3), (9001, 4), (3000, 17)])
@pytest.mark.parametrize("share_inside", [0, 0.6])
def test_matches_float64(count, size, share_inside):
    anchors, points = torch.randn(count, size), 1.2 * torch.randn(3, 67, size)
    radius = support_excess(anchors, 0, points).quantile(0.6).item() if share_inside else 0.0
    exact = support_excess(anchors.double(), radius, points.double())
    ours = cpu.support(anchors, radius)(points)
    torch.testing.assert_close(ours, exact.float(), atol=3e-7 * (radius + exact.max().item()), rtol=0)
    assert_as_accurate(ours, support_excess(anchors, radius, points), exact)


def test_every_anchor_is_found_among_repeats_and_constant_columns():
    anchors = 1000 + torch.randint(12, (5000, 4)).float()
    anchors[:, 2] = 7
    assert cpu.support(anchors, 0.0)(anchors).count_nonzero() == 0


def test_a_point_that_is_not_finite_is_never_supported():
    points = torch.tensor([[0, torch.nan], [torch.inf, 0], [0, -torch.inf], [1e30, 0]])
    excess = cpu.support(torch.randn(300, 2), 1.0)(points)
    assert excess[0].isnan() and excess[1:].isposinf().all()


def test_a_point_depends_on_nothing_else(threads):
    excess, points = cpu.support(torch.randn(500, 8), 1.5), torch.randn(4000, 8)
    threads(1)
    whole = excess(points)
    threads(3)
    assert torch.equal(excess(points.flip(0)), whole.flip(0))


def test_checks_its_arguments():
    for anchors in torch.zeros(0, 3), torch.full((2, 3), torch.nan), torch.zeros(3):
        with pytest.raises(ValueError, match="anchors must"):
            cpu.support(anchors, 1.0)
    with pytest.raises(ValueError, match="points must"):
        cpu.support(torch.zeros(2, 3), 1.0)(torch.zeros(5, 4))
    with pytest.raises(ValueError, match="k must"):
        cpu.neighbours(torch.zeros(2, 3))(torch.zeros(5, 3), 3)


@pytest.mark.parametrize(("count", "size", "k"), [(1, 1, 1), (33, 4, 33), (257, 30, 16), (9001, 2, 5), (3000, 17, 1)])
def test_neighbours_are_the_nearest_in_order(count, size, k):
    anchors, points = 100 + torch.randn(count, size), 100 + 1.2 * torch.randn(3, 67, size)
    every = (points[..., None, :].double() - anchors).norm(dim=-1).float()
    for indices, distances in cpu.neighbours(anchors)(points, k), nearest_anchors(anchors, points, k):
        torch.testing.assert_close(distances, every.topk(k, largest=False).values, atol=0, rtol=1e-6)
        torch.testing.assert_close(distances, every.gather(-1, indices), atol=0, rtol=1e-6)


def test_neighbours_are_distinct_rows_among_repeats_and_for_points_that_are_not_finite():
    indices, distances = cpu.neighbours(torch.ones(40, 1))(torch.tensor([[1], [torch.nan], [torch.inf]]), 40)
    assert (indices.sort().values == torch.arange(40)).all()
    assert (distances[0] == 0).all() and distances[1].isnan().all() and distances[2].isposinf().all()
