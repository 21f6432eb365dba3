import pyro
import pytest
import torch
from pyro.infer import MCMC, NUTS, SVI, Trace_ELBO

import torchlsm as lsm
from tests.networks import jitter, random_network


@pytest.fixture(autouse=True)
def seeded():
    pyro.set_rng_seed(0)


def test_two_models_train_under_svi_without_the_global_store():
    for seed in (0, 1):
        model = jitter(lsm.LatentSpaceModel(random_network(seed=seed)), size=0.7)
        before = model.elbo().item()
        svi = SVI(model.pyro_model, model.pyro_guide, pyro.optim.Adam({"lr": 0.05}), Trace_ELBO())
        for _ in range(80):
            svi.step()
        assert model.elbo().item() > before + 10
    assert not list(pyro.get_param_store())


def test_nuts_samples_every_factor():
    model = lsm.LatentSpaceModel(random_network(4, 3))
    mcmc = MCMC(NUTS(model.pyro_model, max_tree_depth=3), 15, 15, disable_progbar=True)
    mcmc.run()
    draws = mcmc.get_samples()
    assert {name: draw.shape[1:] for name, draw in draws.items()} == {
        name: factor.mean.shape for name, factor in model.factors.items()
    }
    assert draws["alpha"].std() > 0


def test_svi_and_em_agree():
    result = lsm.fit(lsm.simulate(20, 400, min_degree=2)[0], preset="paper", restarts=3)
    before, state = result.model.elbo(), torch.get_rng_state()
    table = result.cross_check(steps=300)
    assert table.loc["distances", "correlation"] >= 0.98
    assert table.loc["link_probabilities", "correlation"] >= 0.98
    assert table.loc["beta", "largest_difference"] < 0.2
    assert table.loc["elbo", "svi"] > table.loc["elbo", "em"]
    assert result.model.elbo() == before
    assert torch.equal(torch.get_rng_state(), state)
