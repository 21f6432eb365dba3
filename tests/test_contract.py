"""Every family × direction × terms × dtype, through the whole stack."""

import copy
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from scipy import stats
from torch.testing import assert_close

import torchlsm as lsm
from tests import oracle
from tests.networks import jitter, random_network

N, M = 5, 6
LABELS = [str(k) for k in range(N + M)]
_rng = np.random.default_rng(0)
AGE = pd.Series(_rng.normal(40, 10, N + M), LABELS)
TOWN = pd.Series(list("abcabcabcab"), LABELS)
DISTANCE = pd.DataFrame(_rng.exponential(3000, (N + M, N + M)), LABELS, LABELS)
DISTANCE += DISTANCE.T


class Product(lsm.Term):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor(0.3))
        self.register_buffer("x", torch.linspace(-1, 1, N + M))

    def forward(self, source, target):
        return self.weight * self.x[source] * self.x[target] ** 2


@dataclass
class Row:
    """A term, and its raw design for the pair (sender, receiver) if it is a covariate."""

    make: object
    design: object = None


def node_covariate(directed):
    return lsm.NodeCovariate("age", AGE[::-1], "sender" if directed else "both")


TERMS = {
    "none": None,
    "activity": Row(lambda directed: lsm.Activity()),
    "node": Row(
        node_covariate, lambda s, r, directed: [AGE.iloc[s] + AGE.iloc[r] * (not directed)]
    ),
    "category": Row(
        lambda directed: lsm.NodeCovariate("town", TOWN),
        lambda s, r, _: [(TOWN.iloc[[s, r]] == level).sum() for level in "bc"],
    ),
    "homophily": Row(
        lambda directed: lsm.Homophily("town", TOWN), lambda s, r, _: [TOWN.iloc[s] == TOWN.iloc[r]]
    ),
    "pair": Row(
        lambda directed: lsm.PairCovariate("km", DISTANCE[::-1]),
        lambda s, r, _: [DISTANCE.iloc[s, r]],
    ),
    "user": Row(lambda directed: Product()),
}
FAMILIES = {
    "bernoulli": lambda y, eta, shape: stats.bernoulli.logpmf(y > 0, 1 / (1 + np.exp(-eta))),
    "poisson": lambda y, eta, shape: stats.poisson.logpmf(y, np.exp(eta)),
    "negative_binomial": lambda y, eta, k: stats.nbinom.logpmf(y, k, k / (k + np.exp(eta))),
}
DTYPES = {torch.float64: 1e-9, torch.float32: 2e-4}  # with the relative tolerance of each

every_model = pytest.mark.parametrize(
    ("family", "directed", "term"),
    [
        (family, directed, term)
        for family in FAMILIES
        for directed in (False, True)
        for term in TERMS
    ],
)


def ends(block, i, j):
    j = j if block == "ego" else N + j
    return (j, i) if block == "incoming" else (i, j)


def other_terms(model, term, values=None):
    """For the oracle: the mean and variance that the term adds, worked out in the user's units."""
    directed, row = model.network.directed, TERMS[term]
    if term == "user":

        def product(block, i, j):
            own, (s, r) = model.terms[0], ends(block, i, j)
            both = [own.weight * own.x[a] * own.x[b] ** 2 for a, b in ((s, r), (r, s))]
            return (both[0] if directed else sum(both) / 2), 0

        return product
    if row is None or row.design is None:
        return None
    factor, to_user = (
        model.factors["covariate_0"],
        model.coefficients.matrix[:, len(model.blocks) :],
    )

    def covariate(block, i, j):
        intercepts = [name == block for name in model.network.blocks]
        design = factor.mean.new_tensor(
            np.array([*intercepts, *row.design(*ends(block, i, j), directed)], float) @ to_user
        )
        mean = factor.mean if values is None else values["covariate_0"]
        return design @ mean, design**2 @ factor.variance

    return covariate


def exact_log_likelihood(model, term, values):
    total, others = 0, other_terms(model, term, values)
    shape = np.exp(values.get("log_shape", torch.zeros(())).item())
    for block, i, j, y in oracle.observed_pairs(model.network):
        partner = values["z" if block == "ego" else "w"][j]
        eta = values[oracle.INTERCEPTS[block]] - (values["z"][i] - partner).square().sum()
        eta = eta + sum(values[name][k] for name, k in oracle.activity_effects(model, block, i, j))
        eta = eta + (others(block, i, j)[0] if others else 0)
        twice = block == "ego" and not model.network.directed
        total += FAMILIES[model.family.name](y, eta.item(), shape) / (1 + twice)
    return total


def options(family, directed, term):
    return {"family": family, "terms": [TERMS[term].make(directed)] if TERMS[term] else []}


@every_model
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_module(family, directed, term, dtype, device):
    network, tolerance = random_network(N, M, directed), DTYPES[dtype]
    precise = jitter(lsm.LatentSpaceModel(network, **options(family, directed, term))).to(device)
    model = copy.deepcopy(precise).to(dtype)
    slow = oracle.elbo(precise, other_terms(precise, term)) - sum(
        one.weight**2 / 2 for one in precise.user_terms
    )

    # A tensor made without a device lands on "meta", and fails when it meets the model's.
    with torch.device("meta"):
        fast = model.elbo()
        gradients = torch.autograd.grad(fast, list(model.parameters()))
        trace = [fast.item(), *(model.em_step().item() for _ in range(3))]
        drawn = model.sample(2)[1]
    assert fast.dtype == dtype
    assert_close(fast.double(), slow, rtol=tolerance, atol=0)
    expected = torch.autograd.grad(slow, list(precise.parameters()))
    assert_close(gradients, expected, rtol=tolerance, atol=10 * tolerance, check_dtype=False)
    assert (np.diff(trace) > 0).all()

    assert (drawn.egos, drawn.alters, drawn.directed) == (network.egos, network.alters, directed)
    for ties in drawn.blocks.values():
        assert ties.counts.multiply(ties.hidden).nnz == 0
        assert family != "bernoulli" or ties.counts.max() <= 1

    pyro.set_rng_seed(0)
    guide = pyro.poutine.trace(model.pyro_guide).get_trace()
    joint = pyro.poutine.trace(pyro.poutine.replay(model.pyro_model, guide)).get_trace()
    values = {name: site["value"] for name, site in guide.iter_stochastic_nodes()}
    observed = joint.log_prob_sum(lambda name, _: name.endswith("_ties")).item()
    assert observed == pytest.approx(exact_log_likelihood(model, term, values), rel=tolerance)


@every_model
def test_a_fit_survives_saving(family, directed, term, tmp_path, device, monkeypatch):
    """The sampler is cut short here: its accuracy is tested elsewhere."""
    from torchlsm.inference.hmc import Chains

    advance = Chains._advance
    monkeypatch.setattr(
        Chains, "_advance", lambda self, whitening, leaps: advance(self, whitening, 1)
    )
    case = list(FAMILIES).index(family) + directed + list(TERMS).index(term)
    network = random_network(N, M, directed, hidden=0.03).filter_alters(1)
    settings = options(family, directed, term) | {"dtype": list(DTYPES)[case % 2], "device": device}
    with torch.device("meta"):
        fit = lsm.fit(
            network, restarts=1, activity=False, calibrate=lsm.Calibration(128), **settings
        )
        fit.save(tmp_path / "fit.lsm")
    loaded = lsm.load(tmp_path / "fit.lsm", device, terms=[Product()] * (term == "user"))
    assert loaded.summary() == fit.summary()
    assert loaded.model.elbo() == fit.model.elbo()
    pairs = [(network.alters[0], "1"), ("0", "2")]
    for read in (
        lambda one: one.coefficients(),
        lambda one: one.alter_positions(),
        lambda one: one.link_probabilities(pairs),
        lambda one: one.sample(2)[0].Y.toarray(),
    ):
        assert np.isfinite(np.asarray(read(fit))).all()
        np.testing.assert_array_equal(read(loaded), read(fit))
