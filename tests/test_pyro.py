import copy

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO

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


def test_the_em_column_is_ems_own(monkeypatch):
    result = lsm.fit(random_network(), preset="paper", restarts=1)
    assert result.cross_check(100).loc["elbo", "em"] == pytest.approx(result.elbo, abs=0.01)
    monkeypatch.setattr("torchlsm.inference.em.em_step", lambda model: model.elbo())
    assert result.cross_check(20).loc["elbo", "em"] < result.elbo - 0.1


def test_pyros_optimisers_know_the_parameters_by_name():
    def trainer():
        model = lsm.LatentSpaceModel(random_network())
        optimiser = pyro.optim.Adam(lambda name: {"lr": 0.0 if "alpha" in name else 0.05})
        return model, optimiser, SVI(model.pyro_model, model.pyro_guide, optimiser, Trace_ELBO())

    (model, optimiser, svi), (resumed, other, again) = trainer(), trainer()
    alpha = model.alpha.mean.item()
    svi.step()
    assert model.alpha.mean.item() == alpha
    assert set(optimiser.get_state()) == {f"lsm.{name}" for name, _ in model.named_parameters()}
    resumed.load_state_dict(model.state_dict())
    other.set_state(copy.deepcopy(optimiser.get_state()))
    for one in (svi, again):
        pyro.set_rng_seed(1)
        one.step()
    assert torch.equal(resumed.z.mean, model.z.mean)


def test_a_covariate_has_a_site_in_the_users_units():
    network = random_network()
    age = pd.Series(np.arange(6) * 10.0, network.egos)
    model = lsm.LatentSpaceModel(network, terms=[lsm.NodeCovariate("age", age)])
    drawn = Predictive(model.pyro_model, guide=model.pyro_guide, num_samples=3)()
    np.testing.assert_allclose(drawn["age"].ravel(), drawn["covariate_0"].ravel() / age.std(ddof=0))


def test_two_models_share_one_program():
    models = {
        prefix: lsm.LatentSpaceModel(random_network(seed=len(prefix))) for prefix in ("a/", "bb/")
    }
    before = [model.elbo().item() for model in models.values()]

    def both(program):
        return lambda: [getattr(model, program)(prefix) for prefix, model in models.items()]

    svi = SVI(both("pyro_model"), both("pyro_guide"), pyro.optim.Adam({"lr": 0.05}), Trace_ELBO())
    for _ in range(60):
        svi.step()
    assert all(model.elbo() > old + 5 for model, old in zip(models.values(), before, strict=True))


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_can_leave_out_each_observed_ego_pair():
    import arviz

    fit = lsm.fit(random_network(), restarts=1)
    data, ties = fit.to_arviz(), fit.network.blocks["ego"]
    pointwise = data.log_likelihood["ego_ties"]
    assert pointwise.sizes["pair"] == 15 - ties.hidden.nnz // 2
    first, second = pointwise["pair"].values[0].split(" – ")
    chance = fit.link_probabilities([(first, second)]).iloc[0]
    chance = chance if ties.counts[int(first), int(second)] else 1 - chance
    assert float(np.exp(pointwise[..., 0]).mean()) == pytest.approx(chance, rel=1e-5)
    assert "elpd" in str(arviz.loo(data))
