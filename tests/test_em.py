import numpy as np
import pytest
import torch
from torch.testing import assert_close

import torchlsm as lsm
from tests.networks import KARATE, karate_model, random_network


def public_values(model):
    return model.belief()


@torch.no_grad()  # the bound with a gradient is summed in another order
def assert_ascends(model, steps):
    trace = [model.elbo().item()]
    for _ in range(steps):
        assert model.em_step().item() == model.elbo().item()
        trace.append(model.elbo().item())
    assert np.isfinite(trace).all()
    assert (np.diff(trace) >= 0).all()
    return trace


def test_the_lvm4net_optimum_is_a_fixed_point():
    model = karate_model(KARATE["optimum"])
    before = public_values(model)
    model.em_step()
    assert_close(public_values(model), before, rtol=0, atol=1e-5)


def test_it_ascends_from_the_start_where_lvm4net_diverges():
    trace = assert_ascends(karate_model(KARATE["start_from_which_lvm4net_diverges"]), 80)
    assert trace[-1] > -402


def test_it_ascends_from_200_random_starts():
    model, rng = karate_model(), np.random.default_rng(0)
    for _ in range(200):
        model.z.assign_(
            rng.normal(size=(34, 2)) * rng.uniform(0.1, 3), rng.uniform(0.01, 2) * np.eye(2)
        )
        model.alpha.assign_(rng.normal(0, 2), rng.uniform(0.01, 2))
        trace = assert_ascends(model, 2)
        assert trace[-1] > trace[0]


def test_it_reaches_the_optimum_that_fit_finds_and_stays():
    result = lsm.fit(random_network(8, 12), preset="paper")
    before = public_values(result.model)
    assert assert_ascends(result.model, 3)[-1] == pytest.approx(result.elbo, abs=1e-5)
    assert_close(public_values(result.model), before, rtol=0, atol=2e-3)


def test_the_intercept_takes_the_published_step():
    model = karate_model(KARATE["optimum"])
    model.alpha.assign_(0.5, 0.01)
    model.z.requires_grad_(False)
    frozen = model.z.mean.clone()
    precision = torch.linalg.inv(torch.eye(2) + 4 * model.z.covariance)
    d = (frozen[:, None] - frozen[None])[~torch.eye(34, dtype=bool)]
    r = torch.sigmoid(0.5 + 0.01 / 2 + precision.logdet() / 2 - ((d @ precision) * d).sum(1))
    model.em_step()
    assert_close(model.alpha.mean, 0.5 + (156 - r.sum() - 0.5 / 2) / (1 / 2 + (r * (1 - r)).sum()))
    assert_close(model.alpha.variance, 1 / (1 / 2 + r.sum()))
    assert torch.equal(model.z.mean, frozen)
