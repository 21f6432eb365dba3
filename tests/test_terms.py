import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial import procrustes

import torchlsm as lsm
from experiments import recovery
from tests.networks import random_matrices, random_network
from torchlsm.inference import placement


@pytest.mark.parametrize("case", ["undirected", "directed", "poisson"])
def test_coefficients_are_recovered_in_the_users_units(case):
    table = recovery.recover(case, seed=0, restarts=3, activity=False)
    assert (abs(table["mean"] - table["truth"]) < 3 * table["sd"]).all()
    assert table.loc["gang", "sd"] < 0.25  # so ½ or 2 in place of 1 would be noticed


def test_an_effect_on_senders_is_not_given_to_receivers():
    network, (age, *_), _ = recovery.simulate("poisson", True, 0, seed=1)
    terms = [lsm.NodeCovariate(role, age.series, role) for role in ("sender", "receiver")]
    fit = lsm.fit(network, family="poisson", terms=terms, calibrate=False, restarts=2)
    assert fit.coefficients().loc[["sender", "receiver"], "mean"].tolist() == pytest.approx(
        [0.03, 0], abs=0.012
    )


def test_covariates_are_matched_by_label_after_the_filter():
    network = random_network(6, 12)
    size = pd.Series(np.arange(18.0) ** 2, range(18))
    filtered = network.filter_alters(3)
    own = size.rename(index=str)[filtered.labels]
    elbos = []
    for series in (size.sample(frac=1, random_state=0), own):
        model = lsm.LatentSpaceModel(filtered, terms=[lsm.NodeCovariate("size", series)])
        model.factors["covariate_0"].assign_([0.5], [0.1])
        elbos.append(model.elbo())
    assert len(filtered.alters) < 12
    assert elbos[0] == elbos[1]


EGOS = [str(k) for k in range(6)]
AGE = pd.Series(np.arange(6.0), EGOS)
ORDERED = pd.DataFrame(np.arange(36.0).reshape(6, 6), EGOS, EGOS)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        (lambda: [lsm.NodeCovariate("age", AGE.drop("4"))], "no value for the node '4'"),
        (lambda: [lsm.Homophily("age", AGE.replace(2, np.nan))], "no value for the node '2'"),
        (lambda: [lsm.Homophily("age", AGE, blocks="all")], "no value for the node '6'"),
        (lambda: [lsm.NodeCovariate("age", AGE.add_prefix("x"))], "labels such as"),
        (lambda: [lsm.NodeCovariate("age", AGE, "sender")], "needs a directed network"),
        (lambda: [lsm.NodeCovariate("age", AGE.to_numpy())], "must be a Series"),
        (lambda: [lsm.NodeCovariate("age", AGE), lsm.Homophily("age", AGE)], "called 'age'"),
        (lambda: [lsm.PairCovariate("km", ORDERED)], r"differs by direction.*\('0', '1'\)"),
        (lambda: [lsm.PairCovariate("km", ORDERED.drop("3"))], r"no number.*\('3', '0'\)"),
        (lambda: [torch.nn.Linear(1, 1)], "is no term"),
    ],
)
def test_bad_terms_are_named(terms, message):
    with pytest.raises(lsm.InputError, match=message):
        lsm.LatentSpaceModel(random_network(), terms=terms())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_5000_calls_and_raw_seconds_stay_finite(family, dtype):
    y, (x,) = random_matrices(hidden=0)
    y[0, 1] = y[1, 0] = x[2, 3] = 5000
    network = lsm.EgoNetwork.from_matrices(y, x)
    options = {"family": family, "terms": [lsm.NodeCovariate("time", 1.6e9 + 1e7 * AGE)]}
    model = lsm.LatentSpaceModel(network, **options).to(dtype)
    assert all(
        part.isfinite().all()
        for part in torch.autograd.grad(model.elbo(), list(model.parameters()))
    )
    fit = lsm.fit(network, dtype=dtype, restarts=2, calibrate=False, **options)
    assert np.isfinite(fit.coefficients()).all(axis=None)
    assert fit.elbo > model.elbo()


def test_node_covariates_keep_no_array_of_pairs():
    network = lsm.simulate(150, 1000)[0]
    values = pd.Series(np.arange(len(network.labels)) % 7, network.labels)
    model = lsm.LatentSpaceModel(
        network, terms=[lsm.NodeCovariate("a", values), lsm.Homophily("b", values)]
    )
    assert max(buffer.numel() for buffer in model.buffers()) <= network.n_alter_ties


def test_an_encoder_learns_the_positions_and_is_restored(tmp_path):
    network, truth = lsm.simulate(25, 300, beta=0.0, min_degree=0)
    true = pd.concat([truth.positions, truth.alter_positions])
    features = (true @ np.array([[1, 2, 0], [0, 1, -1]])).iloc[::-1]
    torch.manual_seed(0)
    encoder = torch.nn.Linear(3, 2)
    before = encoder.weight.clone()
    fit = lsm.fit(network, encoder=encoder, features=features, activity=False, calibrate=False)
    # Most alters have too few ties to be placed without their features.
    free = lsm.fit(network, activity=False, calibrate=False)
    errors = [procrustes(truth.alter_positions, one.alter_positions())[2] for one in (fit, free)]
    assert errors[0] < 0.05 < 0.2 < errors[1]
    assert torch.equal(encoder.weight, before)
    fit.save(tmp_path / "fit.lsm")
    with pytest.raises(lsm.InputError, match=r"fitted with Linear.*encoder="):
        lsm.load(tmp_path / "fit.lsm")
    loaded = lsm.load(tmp_path / "fit.lsm", encoder=encoder, features=features)
    pd.testing.assert_frame_equal(loaded.alter_positions(), fit.alter_positions())


@pytest.mark.parametrize("options", [{"preset": "paper"}, {"calibrate": False}, {}])
@pytest.mark.parametrize("covariate", [False, True])
def test_a_new_alter_lands_where_an_old_one_with_its_ties_is(options, covariate, monkeypatch):
    if covariate:  # so that placing without the grid is compared with the grid
        monkeypatch.setattr(placement, "integrates", lambda model: False)
    network = lsm.simulate(8, 150, beta=0.0)[0]
    source, target = network.X[:, :6].tocoo().coords
    ties = pd.DataFrame(
        {"source": np.array(network.egos)[source], "target": [f"new{k}" for k in target]}
    )
    kind = {label: "ab"[k % 2] for k, label in enumerate(network.alters)}
    kind |= {f"new{k}": "ab"[k % 2] for k in range(6)}
    fit = lsm.fit(
        network, terms=[lsm.NodeCovariate("kind", kind)] * covariate, restarts=2, **options
    )
    placed = fit.place_alters(ties)
    assert list(placed.index) == [f"new{k}" for k in range(6)]
    np.testing.assert_allclose(placed[["z1", "z2"]], fit.alter_positions()[:6], atol=0.02)
    expected = np.sqrt(fit.alter_covariances()[:6].diagonal(0, 1, 2))
    np.testing.assert_allclose(placed[["z1_sd", "z2_sd"]], expected, rtol=0.05)
