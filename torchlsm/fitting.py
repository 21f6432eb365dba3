"""``fit``: from a network, or a module, to a result."""

import copy
import warnings
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import torch
from torch import nn

from torchlsm import __version__
from torchlsm.data.network import EgoNetwork
from torchlsm.devices import check_device
from torchlsm.errors import InputError, check_choice, check_seed, check_whole
from torchlsm.inference.calibration import Calibration, calibrate_posterior
from torchlsm.inference.em import check_closed_form
from torchlsm.inference.plan import METHODS, choose_sums_, default_geometry, threads_for
from torchlsm.inference.search import Searcher
from torchlsm.model.contacts import AlterCount, SharedAlters
from torchlsm.model.covariates import Covariate
from torchlsm.model.joint import check_network
from torchlsm.model.persistence import Persistence
from torchlsm.model.precision import full_precision
from torchlsm.model.terms import Activity, Slope, Term, as_terms
from torchlsm.module import LatentSpaceModel
from torchlsm.progress import Progress
from torchlsm.result import Fit


@full_precision
def fit(
    network: EgoNetwork | LatentSpaceModel,
    dim: int | None = None,
    *,
    method: str = "lbfgs",
    restarts: int | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    dtype: torch.dtype | None = None,
    progress: bool | None = None,
    distributed: bool | None = None,
    max_iterations: int = 2000,
    terms: Iterable[nn.Module] | None = None,
    activity: bool | None = None,
    ego_terms: bool | None = None,
    persistence: bool | None = None,
    calibrate: bool | Calibration | None = None,
    min_degree: int | None = None,
    **options: Any,
) -> Fit:
    """Fit the latent space model.

    Args:
        network: the data, or a module that you built, subclassed or trained. A copy of it is
            fitted, from where it is, and nothing is added to it.
        dim: the number of latent dimensions (2).
        method: of the variational stage: ``"lbfgs"`` (Adam where the ELBO is an estimate),
            ``"em"`` (the paper's steps) or ``"svi"`` (Pyro).
        restarts: the number of starts; the one with the highest ELBO is kept. By default
            10, and 3 or 1 where a start costs more.
        device, dtype: of the result: the CPU and float64, or those of a given module.
        progress: whether to show progress bars; by default, only on a terminal.
        distributed: whether processes started by ``torchrun`` share the restarts out. By default
            they do, unless you have made a process group of your own.
        max_iterations: for each start. A fit that needs more says that it did not converge.
        activity: whether nodes get activity effects. On, except under the paper's preset.
        ego_terms: whether, with alters, the ego–ego block gets ``Slope()``, ``AlterCount()`` and
            ``SharedAlters()``. On, except under the paper's preset.
        persistence: whether a network with periods gets ``Persistence()``.
        calibrate: whether the exact posterior follows the variational fit, or a
            :class:`Calibration` with its settings. On, except under the paper's preset, and for
            a subclass that changes ``elbo`` and not the density.
        min_degree: the number of egos that an alter needed to enter the data; 0 means that
            alters were not selected. By default the network's own (the paper: 0).
        options: those of :class:`LatentSpaceModel`, such as ``preset="paper"``. Here
            ``pairs`` is ``"auto"`` by default. Except under that preset, ``prior_scale`` is
            learned, and up to 5,000 nodes without alters get the ``"heavy_tailed"`` geometry.
    """
    check_choice("method", method, METHODS)
    check_whole("restarts", 1 if restarts is None else restarts, 1)
    check_whole("max_iterations", max_iterations, 1)
    check_device(device or "cpu")
    check_seed(seed)
    given = {"dim": dim, "terms": terms, "activity": activity, "min_degree": min_degree}
    given |= options | {"ego_terms": ego_terms, "persistence": persistence}
    given = {name: value for name, value in given.items() if value is not None}
    # The caller's modules are copied, so that no fit changes them or another fit.
    if not isinstance(network, LatentSpaceModel):
        model = _default_model(network, given).to(device or "cpu", dtype or torch.float64)
    elif given:
        raise InputError(f"A module already has its {min(given)}; set that when you build it.")
    else:
        model = copy.deepcopy(network)
        model = model.to(device=device, dtype=dtype) if device or dtype else model
    if method == "em":
        choose_sums_(model, model.options.pairs, noisy=False)
        check_closed_form(model)
    is_off = model.options.preset or model.redefines_bound_alone
    calibration = calibrate if isinstance(calibrate, Calibration) else None
    if not calibration and _switch("calibrate", calibrate, is_off):
        calibration = Calibration()

    bars = Progress(progress)
    with threads_for(len(model.network.egos) * len(model.network.labels)):
        searcher = Searcher(model.eval(), seed, max_iterations, bars, distributed, not calibration)
        search, starts = searcher.run(method, restarts, isinstance(network, LatentSpaceModel))
    posterior = calibrate_posterior(model, starts, calibration, seed, bars)
    settings = {
        "method": method,
        "restarts": len(search.elbos),
        "seed": seed,
        "max_iterations": max_iterations,
        "device": str(model.like.device),
        "dtype": str(model.like.dtype),
        "versions": {"torchlsm": __version__, "torch": str(torch.__version__)},
    } | ({"calibration": asdict(calibration)} if calibration else {})
    result = Fit(model, search, posterior, settings)
    if not result.converged:
        warnings.warn(result.warnings[0], RuntimeWarning, stacklevel=3)
    return result


def _default_model(network: EgoNetwork, given: dict[str, Any]) -> LatentSpaceModel:
    check_network(network)
    features = given.pop("features", None)  # data, which may be part of the caller's graph
    options: dict[str, Any] = copy.deepcopy(given | {"terms": as_terms(given.get("terms", ()))})
    published = options.get("preset") == "paper"
    if not published:
        options.setdefault("geometry", default_geometry(network))
        if "prior" not in options:
            options.setdefault("prior_scale", "learn")
    has_both_blocks = network.alters and not network.two_mode and len(network.egos) > 1
    if _switch("ego_terms", options.pop("ego_terms", None), published) and has_both_blocks:
        for term in (Slope(), AlterCount(optional=True), SharedAlters(optional=True)):
            if not any(_stands_for(own, term) for own in options["terms"]):
                options["terms"].append(term)
    remembers = _switch("persistence", options.pop("persistence", None), published)
    if remembers and len(network.periods) > 1 and Persistence not in map(type, options["terms"]):
        options["terms"].append(Persistence())
    has_activity = Activity in map(type, options["terms"])
    if _switch("activity", options.pop("activity", None), published) and not has_activity:
        options["terms"].insert(0, Activity())
    options.setdefault("pairs", "auto")
    options.setdefault("min_degree", 0 if published else network.min_degree)
    return LatentSpaceModel(network, features=features, **options)


def _stands_for(own: Term, default: Term) -> bool:
    if type(own) is type(default):
        return own.blocks != "alter"
    return isinstance(own, Covariate) and own.name == getattr(default, "name", None)


def _switch(name: str, value: Any, off_by_default: Any) -> bool:
    if value not in (None, True, False):
        raise InputError(f"{name} must be true or false, not {value!r}.")
    return not off_by_default if value is None else bool(value)
