"""The samplers and their diagnostics, on densities whose answers are known."""

import arviz
import numpy as np
import pytest
import torch
from torch.testing import assert_close

import torchlsm as lsm
from tests.networks import random_network
from torchlsm.inference.coordinates import Basis, Target, Whitening
from torchlsm.inference.density import Density
from torchlsm.inference.diagnostics import Standard, diagnose, mixing, widening
from torchlsm.inference.hmc import Chains
from torchlsm.inference.jumps import Jumps
from torchlsm.inference.langevin import Langevin
from torchlsm.inference.metric import learned_whitening
from torchlsm.inference.stage import rivals


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


def target_of(log_density, pulls_like=None):
    def force(rows):
        with torch.enable_grad():
            rows = rows.detach().requires_grad_()
            return torch.autograd.grad((pulls_like or log_density)(rows).sum(), rows)[0]

    return Target(None, log_density, force, 64)


def normal(rows):
    return -rows.square().sum(-1) / 2


def chains_on(target, start, generator):
    return Chains(target, start, Whitening(torch.ones_like(start[:1])), generator, lambda: None)


def rounds_of(chains, n, jumps=None):
    rounds = []
    for _ in range(n):
        if jumps:
            chains.jump(jumps)
        chains.advance(20)
        rounds.append(chains.point)
    return torch.stack(rounds)


def test_the_metropolis_step_corrects_a_wrong_force(generator):
    chains = chains_on(
        target_of(normal, lambda x: normal((x - 0.5) / 1.3)), torch.zeros(64, 2), generator
    )
    draws = rounds_of(chains, 250)[50:].flatten(0, 1)
    assert_close(draws.mean(0), torch.zeros(2), rtol=0, atol=0.07)
    assert_close(draws.std(0), torch.ones(2), rtol=0, atol=0.05)


@pytest.mark.parametrize("size", [20, 500])
def test_the_step_and_metric_adapt_to_a_narrow_ridge(size, generator):
    scales, along = torch.logspace(-1, 0, size), torch.ones(size) / size**0.5

    def ridge(rows):
        rows = rows / scales
        return normal(rows) + 0.495 * (rows @ along).square()  # ten times as wide along it

    model = lsm.LatentSpaceModel(lsm.simulate((size - 1) // 2, 0)[0], terms=[], prior_scale="learn")
    density = Density(model, integrated=False)
    chains = chains_on(
        target_of(ridge), scales * torch.randn(32, size, generator=generator), generator
    )
    for _ in range(4):
        visited = chains.warm_up(12, 30)
        points, gradients = torch.stack(visited.points), torch.stack(visited.gradients)
        chains.adapt(learned_whitening(density, points, gradients, generator), points)
    chains.warm_up(6, 30)
    slowest = (rounds_of(chains, 40).flatten(0, 1) / scales) @ along
    assert chains.step > 0.5 * size**-0.25
    assert slowest.std().item() == pytest.approx(10, rel=0.15)
    assert mixing(slowest[:, None], 32)[0, 1] > 250


def test_a_step_that_explodes_is_counted_as_a_divergence(generator):
    chains = chains_on(target_of(normal), torch.ones(8, 3), generator)
    rounds_of(chains, 5)
    assert chains.divergences == 0
    chains.step, chains.duration = 5.0, 50.0
    rounds_of(chains, 5)
    assert chains.divergences == 40


def test_jumps_weigh_modes_that_no_trajectory_joins(generator):
    def two_modes(rows):  # with shares ⅕ and ⅘, and unequal widths
        wide = normal((rows - 10) / 1.3) - 6 * np.log(1.3) + np.log(4)
        return torch.logaddexp(normal(rows), wide)

    start = 10 * (torch.arange(64) % 4 == 0)[:, None] + torch.zeros(6)
    chains = chains_on(target_of(two_modes), start, generator)
    apart = rounds_of(chains, 30)
    assert (apart.mean(-1) > 5).float().mean() == 0.25
    joined = rounds_of(chains, 40, Jumps(apart, chains.whitening))[10:]
    assert (joined.mean(-1) > 5).float().mean().item() == pytest.approx(0.8, abs=0.04)


def test_langevin_has_no_bias_on_a_large_gaussian(generator):
    scales = torch.tensor([0.2, 1.0]).repeat_interleave(5000)
    target, measure = target_of(lambda x: normal(x / scales)), lambda _, unit, mean: Whitening(unit)
    chain = Langevin(target, 0 * scales[None], measure, generator, lambda: None)
    chain.tune(torch.ones(1, 10_000))
    assert 0.15 < chain.step < 0.3  # the narrow half would explode at 0.4
    chain.run(200, 0.5)
    assert_close(chain.point.view(2, -1).std(1), torch.tensor([0.2, 1.0]), rtol=0.03, atol=0)


def test_langevin_measures_again_when_a_direction_turns_stiff(generator):
    width = torch.ones(1)

    def measure(_, unit, mean):
        return Whitening(unit, Basis([torch.ones(1, 1)]), width.clone())

    target = target_of(lambda x: normal(x / width))
    chain = Langevin(target, torch.zeros(1, 1), measure, generator, lambda: None)
    chain.tune(torch.ones(1, 1))
    width /= 5
    chain.run(50, 0.2)
    assert chain.run(2000, 0.5).item() == pytest.approx(25, rel=0.2)


def test_r_hat_and_ess_are_arvizs():
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(200, 8, 4))
    for k in range(1, 200):
        draws[k, :, 1] += 0.8 * draws[k - 1, :, 1]
    draws[:, 0, 2] += 1  # one chain is elsewhere
    draws[:, 0, 3] *= 3  # or wider
    ours = mixing(torch.from_numpy(draws).flatten(0, 1), 8)
    theirs = arviz.convert_to_dataset(draws.transpose(1, 0, 2))
    np.testing.assert_allclose(ours[:, 0], arviz.rhat(theirs)["x"], atol=0.002)
    np.testing.assert_allclose(ours[:, 1], arviz.ess(theirs)["x"], rtol=0.15)


@pytest.mark.parametrize("fault", [None, "r_hat", "ess", "divergences", "distances"])
def test_each_diagnostic_can_fail_alone(fault, generator):
    model = lsm.LatentSpaceModel(random_network(6, 0))
    alpha, z = (torch.randn(100, 8, *shape, generator=generator) for shape in ((), (6, 2)))
    alpha[:, 0] *= 6 if fault == "r_hat" else 1
    z[:, :4, 0] += 5 * (fault == "distances")
    draws, standard = {"alpha": alpha.flatten(), "z": z.flatten(0, 1)}, Standard(1.05, 400)
    standard = Standard(1.05, 1600) if fault == "ess" else standard
    table = diagnose(model, draws, 8, standard, 50 * (fault == "divergences"))
    expected = [fault in (None, "distances"), fault not in ("distances", "divergences")]
    assert table["converged"].tolist() == expected


def test_an_interval_from_few_draws_is_widened_until_it_covers():
    draws = np.random.default_rng(0).normal(size=(20_000, 7))
    errors = abs(draws[:, 0] - draws[:, 1:].mean(1)) / draws[:, 1:].std(1, ddof=1)
    assert np.mean(errors < 1.96 * widening(np.array(6))) == pytest.approx(0.95, abs=0.005)


def test_a_best_map_that_no_other_start_confirms_keeps_its_rivals():
    assert rivals(torch.tensor([-50.0, 0, -1, -40, -60]), gap=3).tolist() == [1, 2]
    assert rivals(torch.tensor([-50.0, 0, -9, -40, -60]), gap=3).tolist() == [1, 2, 3, 0]
    assert rivals(torch.tensor([torch.nan, 0]), gap=3).tolist() == [1]


@pytest.mark.parametrize("dim", [2, 3])
def test_holding_the_orientation_favours_no_shape_of_map(dim, generator):
    density = Density(lsm.LatentSpaceModel(random_network(6, 0), dim), integrated=False)
    held, *maps = torch.randn(3, 1, density.curvature.shape[1], generator=generator)
    turns, _, more = torch.linalg.svd(torch.randn(40_000, dim, dim, generator=generator))
    turned = [density.coordinates({"z": density.values(one)["z"] @ turns @ more}) for one in maps]
    free = [density.value(None, points) for points in turned]
    density.hold_orientation_(held)
    penalties = [
        density.value(None, points) - one for points, one in zip(turned, free, strict=True)
    ]
    assert min(one.std() for one in penalties) > 0.3
    assert_close(*(one.logsumexp(0) for one in penalties), rtol=0, atol=0.05)


def test_a_basis_in_blocks_acts_as_its_dense_matrix():
    generator = torch.Generator().manual_seed(0)
    first, second, turn, rows, weights = (
        torch.randn(shape, generator=generator)
        for shape in ((2, 5), (1, 3), (3, 3), (4, 8), (4, 3))
    )
    basis, dense = Basis([first, second], turn), turn.T @ torch.block_diag(first, second)
    torch.testing.assert_close(basis.project(rows), rows @ dense.T)
    torch.testing.assert_close(basis.add_(rows.clone(), weights), rows + weights @ dense)
