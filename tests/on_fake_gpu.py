"""Every kind of fit, answer, save and load on the pretend device. Prints what went wrong, as JSON.

It changes torch for good, so ``test_device.py`` runs it in a process of its own.
"""

import json
import sys
import tempfile
import traceback
import warnings
from functools import partial
from pathlib import Path

import pandas as pd
import torch

import torchlsm as lsm
from experiments import cuda
from tests import fake_gpu
from tests.conftest import QUICK
from tests.networks import random_network
from tests.own_parts import Product
from tests.test_gap import two_kinds
from tests.test_time_model import MIXED, network_of
from torchlsm.analysis.prediction import left_out_auc
from torchlsm.fast import replay
from torchlsm.gap import module as gap
from torchlsm.inference import ascent, convergence, plan
from torchlsm.inference.density import Density
from torchlsm.report.contents import Contents
from torchlsm.report.tables import TABLES

GPU = "gpu:0"
ROUGH = {"calibrate": False}
SHORT = [
    (convergence, "_WINDOWS", [(3, 2)]),
    (convergence, "MOST_LEAPS", 2),
    (ascent, "NOISY_STEPS", 20),
    (plan, "_LANGEVIN_STEPS", (20, 20)),
]


def fitted(network, **options):
    return lsm.fit(network, device=GPU, restarts=1, max_iterations=2, **options)


def save_and_load(thing, **own):
    with tempfile.TemporaryDirectory() as folder:
        thing.save(path := Path(folder, "saved.lsm"))
        return lsm.load(path, GPU, **own)


def hmc():
    contents = Contents(fit := save_and_load(fitted(random_network())), draws=2)
    for table in TABLES.values():
        table(contents)
    fit.summary(), fit.profile("0"), left_out_auc(fit.posterior), fit.place_alters(fit.network)


def langevin():
    limits = plan.MAX_HMC_COST, plan._MOST_SPARE
    plan.MAX_HMC_COST = plan._MOST_SPARE = 0
    fit = fitted(network_of("periods"))
    plan.MAX_HMC_COST, plan._MOST_SPARE = limits
    assert fit.posterior.method == "langevin"
    fit.changes(k=2), fit.forecast(), fit.positions(1), save_and_load(fit).sample(1)


def layers():
    fit = save_and_load(fitted(network_of("both"), family=MIXED, min_degree=0, **ROUGH))
    fit.layer_agreement(), fit.link_probabilities(), fit.sample(1)


def other_parts():
    ages = pd.Series(range(15), random_network().labels)
    terms = [lsm.NodeCovariate("age", ages), lsm.Homophily("odd", ages % 2)]
    for options in (
        {"method": "em", "activity": False, "ego_terms": False, "prior_scale": 1},
        {"family": "negative_binomial", "terms": terms, "variance": "node"},
        {"geometry": "heavy_tailed", "prior": lsm.Mixture(2)},
        {"pairs": "sampled"},
        {"pairs": "mesh", "activity": False},
    ):
        save_and_load(
            fitted(random_network(directed=True), min_degree=0, **ROUGH, **options)
        ).sample(1)


def encoder():
    network = random_network()
    features = pd.DataFrame(torch.randn(6, 3).numpy(), network.egos)
    fitted(network, encoder=torch.nn.Linear(3, 2).to(GPU), features=features, **ROUGH).positions()


def moved():
    fit = lsm.fit(random_network(), restarts=1, max_iterations=2, pairs="sampled", **ROUGH)
    fit.model.to(GPU)
    fit.sample(1)
    with torch.device(GPU):
        fit.align(fit.positions())


def validation():
    lsm.cross_validate(
        random_network(), 2, device=GPU, restarts=1, max_iterations=2, preset="paper"
    )


def segments():
    gap.fit_restarts = torch.no_grad()(gap.fit_restarts.__wrapped__)
    save_and_load(lsm.MindTheGap(2, restarts=1, device=GPU).fit(two_kinds(30)[0])).summary()


def comparison():
    assert cuda.table(cuda.compare_densities(GPU, 0.05))["agrees"].all()


def work_of(evaluate):
    """The operations and the waits of a call, after a first one that may fill caches."""
    evaluate()
    operations, waits = fake_gpu.OPS.total(), fake_gpu.SYNCS.copy()
    evaluate()
    return fake_gpu.OPS.total() - operations, fake_gpu.SYNCS - waits


def work_of_elbo(network, **options):
    model = lsm.LatentSpaceModel(network, **options).to(GPU)
    return work_of(lambda: (model.zero_grad(), model.elbo().backward()))


def waits():
    network, terms = random_network(), [lsm.Activity(), lsm.Slope(), lsm.SharedAlters()]
    for options in (
        {"terms": terms, "prior_scale": "learn"},
        {"family": "negative_binomial", "geometry": "heavy_tailed", "prior": lsm.Mixture(2)},
        {"pairs": "sampled", "variance": "node"},
    ):
        assert not (found := work_of_elbo(network, **options)[1]), found
    assert not work_of_elbo(network_of("both"), terms=[lsm.Persistence()])[1]
    assert work_of_elbo(network.without_alters(), pairs="mesh")[1].total() == 1
    for integrated in (True, False):
        model = lsm.LatentSpaceModel(network, terms=terms, min_degree=1).to(GPU)
        density = Density(model, integrated)
        point = density.coordinates({"z": model.belief()["z"][None]})
        force = density.target(density.quadrature(point), 10**6).force  # too many to be replayed
        assert not (found := work_of(partial(force, point))[1]), found


def operations():
    for size in ((10, 300), (28, 12_000)):
        found = work_of_elbo(lsm.simulate(*size)[0], terms=[lsm.Activity()])[0]
        assert 100 < found <= 250, found


def sizes():
    network = lsm.simulate(4000, 0, alpha=-5)[0]
    model = lsm.LatentSpaceModel(network, pairs="auto")
    assert [model.blocks[0].sums.name, model.to(GPU).blocks[0].sums.name] == ["mesh", "tiles"]
    model = lsm.LatentSpaceModel(network, terms=[Product(4000)]).to(GPU)
    assert next(model.blocks[0].predictor(model.belief()).strips()).stop * 4000 <= 2**19
    model = lsm.LatentSpaceModel(lsm.simulate(4, 30_000, dim=3, beta=2)[0], 3).to(GPU)
    model.em_step()
    assert max(shape[0] for *_, shape in fake_gpu.LINALG) == 4096


def misplaced():
    torch.ones(2, device=GPU) + torch.ones(2)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for setting in QUICK + SHORT:
        setattr(*setting)
    fake_gpu.install()
    storages = replay._storages  # a pretend tensor keeps its values in a real one
    replay._storages = lambda nested: storages(
        [getattr(x, "e", x) for x in replay._tensors(nested)]
    )
    found = {}
    for name in sys.argv[1:]:
        fake_gpu.reset()
        try:
            globals()[name]()
            found[name] = [*map(str, fake_gpu.FAULTS)]
        except Exception:
            found[name] = [traceback.format_exc()]
    print(json.dumps(found))
