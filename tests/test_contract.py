"""Every two parts of the model meet in some case, which then goes through the whole stack."""

import copy
import itertools
import random
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from pyro.infer import MCMC, NUTS
from pyro.ops.stats import effective_sample_size
from scipy import stats
from torch.testing import assert_close

import torchlsm as lsm
from tests import oracle
from tests.networks import jitter, random_network
from tests.own_parts import Manhattan, Product, Spreading, Student
from torchlsm.fast.replay import Replayed
from torchlsm.inference.coordinates import Layout
from torchlsm.inference.density import Density
from torchlsm.model import tensors
from torchlsm.model.families import FAMILIES
from torchlsm.model.latents import draws
from torchlsm.model.tensors import joined

N, M = 5, 6
LABELS = [str(k) for k in range(N + M)]
_rng = np.random.default_rng(0)
AGE = pd.Series(_rng.normal(40, 10, N + M), LABELS)
TOWN = pd.Series(list("abcabcabcab"), LABELS)
DISTANCE = pd.DataFrame(_rng.exponential(3000, (N + M, N + M)), LABELS, LABELS)
DISTANCE += DISTANCE.T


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
    "slope": Row(lambda directed: lsm.Slope("all")),
    "node": Row(
        node_covariate, lambda s, r, directed, _: [AGE.iloc[s] + AGE.iloc[r] * (not directed)]
    ),
    "category": Row(
        lambda directed: lsm.NodeCovariate("town", TOWN),
        lambda s, r, *_: [(TOWN.iloc[[s, r]] == level).sum() for level in "bc"],
    ),
    "homophily": Row(
        lambda directed: lsm.Homophily("town", TOWN),
        lambda s, r, *_: [TOWN.iloc[s] == TOWN.iloc[r]],
    ),
    "pair": Row(
        lambda directed: lsm.PairCovariate("km", DISTANCE[::-1]),
        lambda s, r, *_: [DISTANCE.iloc[s, r]],
    ),
    "shared": Row(
        lambda directed: lsm.SharedAlters(),
        lambda s, r, _, ties: [np.log1p(ties[s] @ ties[r]) if max(s, r) < N else 0],
    ),
    "user": Row(lambda directed: Product(N + M)),
}
GEOMETRIES = {
    name: lambda name=name: name for name in ("squared", "distance", "heavy_tailed", "dot")
}
GEOMETRIES["own"] = Manhattan
PRIORS = {"gaussian": lambda: None, "mixture": lambda: lsm.Mixture(2), "own": Student}
FEATURES = torch.linspace(-9, 9, 3 * (N + M)).view(-1, 3).sin()
GUIDES = {
    "shared": dict,
    "node": lambda: {"variance": "node"},
    "egos encoded": lambda: {"encoder": torch.nn.Linear(3, 2), "features": FEATURES[:N]},
    "all encoded": lambda: {"encoder": Spreading(3, 4), "features": FEATURES},
}
ON_MESH = "none", "activity", "slope", "shared"
DTYPES = {torch.float64: 1e-9, torch.float32: 2e-4}  # with the relative tolerance of each


class Case(NamedTuple):
    geometry: str = "squared"
    prior: str = "gaussian"
    family: str = "bernoulli"
    directed: bool = False
    term: str = "none"
    guide: str = "shared"
    hidden: float = 0.1

    def parts(self):
        torch.manual_seed(0)
        terms = [TERMS[self.term].make(self.directed)] if TERMS[self.term] else []
        own = {"geometry": GEOMETRIES[self.geometry](), "prior": PRIORS[self.prior]()}
        return own | {"family": self.family, "terms": terms} | GUIDES[self.guide]()

    def network(self):
        return random_network(N, M, self.directed, self.hidden, seed=2)

    def model(self, **options):
        return jitter(lsm.LatentSpaceModel(self.network(), **self.parts(), **options))


def covering(*choices):
    """Few combinations, among which every two values of different choices meet."""
    left, chosen = list(itertools.product(*choices)), []
    random.Random(0).shuffle(left)
    meetings = [set(itertools.combinations(enumerate(one), 2)) for one in left]
    unmet = set().union(*meetings)
    while unmet:
        best = max(range(len(left)), key=lambda k: len(meetings[k] & unmet))
        chosen.append(Case(*left[best]))
        unmet -= meetings[best]
    return chosen


def over(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: "-".join(map(str, case)))


CROSSED = covering(GEOMETRIES, PRIORS, FAMILIES, (False, True), TERMS, GUIDES, (0, 0.1))
CLOSED_FORMS = [
    Case(family=family, directed=directed, term=term)
    for family, directed, term in itertools.product(FAMILIES, (False, True), TERMS)
]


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
            np.array(
                [
                    *intercepts,
                    *row.design(*ends(block, i, j), directed, model.network.contacts.toarray()),
                ],
                float,
            )
            @ to_user
        )
        mean = factor.mean if values is None else values["covariate_0"]
        return design @ mean, design**2 @ factor.variance

    return covariate


def one_state(model):
    return {
        name: value[0] for name, value in next(draws(model.belief(), 1, model.generator(0))).items()
    }


def with_gradients(value, leaves):
    return value, torch.autograd.grad(value, list(leaves), materialize_grads=True)


def weights_prior(model):
    return -sum(one.weight**2 / 2 for one in model.user_terms)


@pytest.mark.parametrize(
    ("family", "reference"),
    [
        ("bernoulli", lambda y, eta: stats.bernoulli.logpmf(y > 0, 1 / (1 + np.exp(-eta)))),
        ("poisson", lambda y, eta: stats.poisson.logpmf(y, np.exp(eta))),
        ("negative_binomial", lambda y, eta: stats.nbinom.logpmf(y, 2, 2 / (2 + np.exp(eta)))),
    ],
)
def test_the_oracles_families_are_scipys(family, reference):
    model, eta = Case(family=family).model(), torch.tensor(0.7, dtype=torch.float64)
    for y in (0, 1, 5):
        ours = oracle.pair_term(model, y, eta, eta, eta.new_tensor(2.0).log())
        assert ours.item() == pytest.approx(reference(y, 0.7))


@over(CROSSED)
@pytest.mark.parametrize("pairs", ["plain", "tiles"])
def test_the_density_equals_the_oracle_and_pyros(case, pairs, device):
    model = case.model(pairs=pairs).to(device)
    values = {name: value.requires_grad_() for name, value in one_state(model).items()}
    leaves = [*values.values(), *model.terms.parameters(), *model.geometry.parameters()]
    slow = oracle.log_joint(model, values, other_terms(model, case.term, values))
    expected = with_gradients(slow + weights_prior(model), leaves)
    # A tensor made without a device lands on "meta", and fails when it meets the model's.
    with torch.device("meta"):
        assert_close(
            with_gradients(model.log_joint(values), leaves), expected, rtol=1e-8, atol=1e-8
        )
    program = pyro.poutine.trace(pyro.condition(model.pyro_model, values))
    assert_close(program.get_trace().log_prob_sum(), expected[0], rtol=1e-9, atol=0)


@over(CROSSED)
def test_each_way_to_sum_equals_the_plain_one_and_finite_differences(case, device, monkeypatch):
    def elbo(model):
        model.stream.calls = 0  # the same noise each time
        return model.elbo()

    plain = case.model(pairs="plain").to(device)
    value, gradients = expected = with_gradients(elbo(plain), plain.parameters())
    monkeypatch.setitem(tensors.TILE_PAIRS, "cpu", 40)
    monkeypatch.setattr("torchlsm.model.block.MAX_KEPT_PAIRS", 0)
    has_mesh = case.geometry in ("squared", "heavy_tailed") and case.term in ON_MESH
    # On a network this small, sampling takes every partner.
    for way, tolerance in {"tiles": 1e-9, "sampled": 1e-9, "mesh": 2e-3}.items():
        if way != "mesh" or has_mesh:
            fast = case.model(pairs=way).to(device)
            with torch.device("meta"):
                found = with_gradients(elbo(fast), fast.parameters())
            assert_close(found, expected, rtol=tolerance, atol=tolerance)

    ahead, behind = (jitter(copy.deepcopy(plain), seed=1, size=size) for size in (1e-6, -1e-6))
    steps = (a - b for a, b in zip(ahead.parameters(), behind.parameters(), strict=True))
    predicted = sum(
        (step * gradient).sum() for step, gradient in zip(steps, gradients, strict=True)
    )
    # An encoder works in float32, which rounds a small step.
    if "encoded" in case.guide:
        ahead, behind, plain = (one.double() for one in (ahead, behind, plain))
    assert_close(elbo(ahead) - elbo(behind), predicted, rtol=1e-4, atol=1e-12 * abs(value.item()))


@over(CLOSED_FORMS)
def test_the_closed_form_bound_and_em(case, device):
    precise = case.model().to(device)
    slow = oracle.elbo(precise, other_terms(precise, case.term)) + weights_prior(precise)
    expected, network = torch.autograd.grad(slow, list(precise.parameters())), precise.network
    for dtype, tolerance in DTYPES.items():
        model = copy.deepcopy(precise).to(dtype)
        with torch.device("meta"):
            fast, gradients = with_gradients(model.elbo(), model.parameters())
            trace = [fast.item(), *(model.em_step().item() for _ in range(2))]
            drawn = model.sample(2)[1]
        assert fast.dtype == dtype
        assert_close(fast.double(), slow, rtol=tolerance, atol=0)
        assert_close(gradients, expected, rtol=tolerance, atol=10 * tolerance, check_dtype=False)
        assert (np.diff(trace) > 0).all()

        assert (drawn.egos, drawn.alters, drawn.directed) == (
            network.egos,
            network.alters,
            case.directed,
        )
        for ties in drawn.blocks.values():
            assert ties.counts.multiply(ties.hidden).nnz == 0
            assert case.family != "bernoulli" or ties.counts.max() <= 1


@over([Case("distance", "own", guide="node"), Case("dot", "mixture", "poisson", term="activity")])
def test_the_estimated_elbo_is_pyros(case):
    model = case.model()
    pyro.set_rng_seed(0)
    with torch.no_grad():
        ours = torch.stack([model.elbo() for _ in range(300)])
        loss = pyro.infer.Trace_ELBO()
        theirs = -torch.tensor([loss.loss(model.pyro_model, model.pyro_guide) for _ in range(300)])
    error = ((ours.var() + theirs.var()) / 300).sqrt()
    # A mixture's expected log prior is itself bounded, by at most log k for each node.
    slack = (N + M) * np.log(2) / 4 * (case.prior == "mixture")
    assert -3 * error - slack < ours.mean() - theirs.mean() < 3 * error


@over(CROSSED[::2] + CLOSED_FORMS[::5])
@pytest.mark.filterwarnings("ignore:The fit did not converge")
def test_the_samplers_coordinates_and_replay_keep_the_density(case):
    model = jitter(lsm.LatentSpaceModel(case.network(), **case.parts()))
    density = Density(model, integrated=False, straighten=True)
    first, second = torch.randn(2, 2, density.curvature.numel(), generator=model.generator(0)) / 3
    target = density.target(None, 2)
    target.force(first)  # a replay is recorded here, and must not remember it
    joint = density.model.log_joint(density.values(second))
    volume = torch.stack(
        [
            torch.autograd.functional.jacobian(
                lambda row: density.layout.pack(density.values(row))[0], row, vectorize=True
            ).slogdet()[1]
            for row in second
        ]
    )
    assert_close(target.value(second), joint.detach() + volume, rtol=1e-4, atol=1e-3)
    assert_close(density.coordinates(density.values(second)), second, rtol=0, atol=1e-4)
    direct = density.layout.with_gradient(partial(density._log_density, None, False))(second)
    assert_close(target.evaluate(second[:1]), (direct[0][:1], direct[1][:1]), rtol=1e-4, atol=1e-4)
    assert_close(target.force(second), direct[1], rtol=1e-4, atol=1e-4)


@over(CROSSED[::2] + CLOSED_FORMS[::5])
@pytest.mark.filterwarnings("ignore:The fit did not converge")
@pytest.mark.usefixtures("short_warm_up")
def test_a_fit_gives_its_answers_and_survives_saving(case, tmp_path, device):
    network, dtype = case.network(), list(DTYPES)[len(str(case)) % 2]
    parts, options = case.parts(), {"activity": False, "dtype": dtype, "device": device}
    with torch.device("meta"):
        fit = lsm.fit(network, restarts=2, calibrate=lsm.Calibration(128), **parts, **options)
        fit.save(tmp_path / "fit.lsm")
    # Under the exact posterior, the density's slope in any unknown averages zero.
    states = joined(list(fit.posterior.states(100, fit.model.generator(0), alters=True)))
    intercepts = [states[name].requires_grad_() for name in ("alpha", "beta")]
    # Encoded alters are selected from the population that calibration gives them.
    sampled = Density(fit.model, False).model if case.guide == "all encoded" else fit.model
    states = {name: values.to(sampled.like) for name, values in states.items()}
    for slope in torch.autograd.grad(sampled.log_joint(states).sum(), intercepts):
        assert slope.mean().abs() < 0.6 * slope.std()
    assert fit.diagnostics()["ess"].min() > 0
    own = {
        name: part for name, part in case.parts().items() if name != "variance" and part is not None
    }
    loaded = lsm.load(tmp_path / "fit.lsm", device, **own)
    assert loaded.summary() == fit.summary()
    pairs = [(network.alters[0], "1"), ("0", "2")]
    for read in (
        lambda one: one.model.elbo().detach().cpu(),
        lambda one: one.coefficients(),
        lambda one: one.alter_positions(),
        lambda one: one.link_probabilities(pairs),
        lambda one: one.distances(pairs),
        lambda one: one.centrality(),
        lambda one: one.missing_links()["probability"],
        lambda one: one.sample(2)[0].Y.toarray(),
    ):
        values = np.asarray(read(fit))
        assert np.isfinite(values).all()
        np.testing.assert_array_equal(read(loaded), values)


@over(
    [
        Case(hidden=0),
        Case("heavy_tailed", "own", term="slope"),
        Case("distance", "gaussian", "poisson", directed=True, term="homophily", guide="node"),
    ]
)
def test_the_posterior_agrees_with_nuts(case):
    options = {
        "activity": False,
        "ego_terms": False,
        "restarts": 1,
        "min_degree": int(case.geometry == "squared"),
    }
    options |= {"prior_scale": 1} if case.prior == "gaussian" else {}
    fit = lsm.fit(case.network(), calibrate=lsm.Calibration(1000), **options, **case.parts())
    pyro.set_rng_seed(0)
    start = next(fit.posterior.states(1, fit.model.generator(0), True))
    layout = Layout(tensors.member(start, 0))
    # Another test equates `log_joint` with `pyro_model`, which takes far longer to evaluate.
    evaluate = Replayed(layout.with_gradient(fit.model.log_joint), 1)

    def potential(point):
        value, gradient = evaluate(row := point["row"])
        return -(value + (gradient * (row - row.detach())).sum())[0]

    kernel = NUTS(potential_fn=potential, max_tree_depth=4, step_size=0.2, adapt_mass_matrix=False)
    mcmc = MCMC(kernel, 400, 40, initial_params={"row": layout.pack(start)}, disable_progbar=True)
    mcmc.run()
    by_nuts = layout.unpack(mcmc.get_samples()["row"][:, 0])

    def quantities(drawn):  # distances can have long tails, and their logarithms do not
        distances = torch.stack([torch.pdist(z.double()) for z in drawn["z"]])
        return torch.cat([distances.log1p(), fit.model.coefficients.of(drawn)], 1)

    ours, theirs = quantities(fit.posterior.draws), quantities(by_nuts)
    error = theirs.std(0) / effective_sample_size(theirs[None]).sqrt()
    assert (error < 0.25 * theirs.std(0)).all()
    assert ((ours.mean(0) - theirs.mean(0)).abs() < 4 * error).all()
    assert_close(ours.std(0), theirs.std(0), rtol=0.25, atol=0)
