"""``fit``: from a network to a result."""

import copy
import warnings
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import torch
from torch import nn

from torchlsm import __version__
from torchlsm.data.network import EgoNetwork
from torchlsm.devices import check_device, threads_for
from torchlsm.errors import InputError
from torchlsm.inference.calibration import MAX_SAMPLED_PAIRS, Calibration, calibrate_posterior
from torchlsm.inference.posterior import Posterior
from torchlsm.inference.restarts import fit_variational
from torchlsm.model.module import LatentSpaceModel, as_terms, check_network, smallest_degree
from torchlsm.model.options import ModelOptions, check_seed, check_whole
from torchlsm.model.terms import Activity
from torchlsm.pairs.precision import full_precision
from torchlsm.progress import Progress
from torchlsm.result import Fit


@full_precision()
def fit(
    network: EgoNetwork,
    dim: int = ModelOptions.dim,
    *,
    restarts: int | None = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
    dtype: torch.dtype = torch.float64,
    progress: bool | None = None,
    distributed: bool = True,
    max_iterations: int = 2000,
    terms: Iterable[nn.Module] = (),
    activity: bool | None = None,
    calibrate: bool | Calibration | None = None,
    min_degree: int | None = None,
    **options: Any,
) -> Fit:
    """Fit the latent space model.

    Args:
        restarts: the number of starts; the one with the highest ELBO is kept. By default
            10, and 3 or 1 on large networks.
        progress: whether to show progress bars; by default, only on a terminal.
        distributed: whether processes started by ``torchrun`` share the restarts out.
        max_iterations: for each start. A fit that needs more says that it did not converge.
        activity: whether nodes get activity effects. On, except under the paper's preset.
        calibrate: whether the exact posterior follows the variational fit, or a
            :class:`Calibration` with its settings. On, except under the paper's preset.
        min_degree: the number of egos that an alter needed to enter the data; 0 means that
            alters were not selected. By default the smallest degree present (the paper: 0).
        options: those of :class:`LatentSpaceModel`, such as ``preset="paper"``. Here
            ``pairs`` is ``"auto"`` by default, and a large network without alters learns
            its ``prior_scale``.
    """
    check_network(network)
    check_whole("restarts", 1 if restarts is None else restarts, 1)
    check_device(device)
    check_seed(seed)
    check_whole("max_iterations", max_iterations, 1)
    options.setdefault("pairs", "auto")
    published = options.get("preset") == "paper"
    if not (published or network.alters) and len(network.egos) ** 2 / 2 > MAX_SAMPLED_PAIRS:
        options.setdefault("prior_scale", "learn")  # so many nodes overflow a unit prior
    # The caller's modules are copied, so that no fit changes them or another fit.
    terms, options = copy.deepcopy((as_terms(terms), options))
    if _switch("activity", activity, published) and Activity not in map(type, terms):
        terms.insert(0, Activity())
    calibration = calibrate if isinstance(calibrate, Calibration) else None
    if calibration is None and _switch("calibrate", calibrate, published):
        calibration = Calibration()
    if min_degree is None:
        min_degree = 0 if published else smallest_degree(network)
    model = LatentSpaceModel(network, dim, terms=terms, min_degree=min_degree, **options)
    model.to(device, dtype).eval()
    bars, posterior = Progress(progress), Posterior(model)
    pairs = len(network.egos) * len(network.labels)
    with threads_for(pairs):
        search, maps = fit_variational(model, restarts, seed, max_iterations, bars, distributed)
    if calibration is not None:
        with threads_for(3 * pairs):  # it does about that much more work in each operation
            posterior = calibrate_posterior(model, maps, calibration, seed, bars)
    settings = {
        "restarts": len(search.elbos),
        "seed": seed,
        "max_iterations": max_iterations,
        "device": str(device),
        "dtype": str(dtype),
        "versions": {"torchlsm": __version__, "torch": str(torch.__version__)},
    } | ({"calibration": asdict(calibration)} if calibration else {})
    result = Fit(model, search, posterior, settings)
    if not result.converged:
        warnings.warn(result.warnings[0], RuntimeWarning, stacklevel=2)
    return result


def _switch(name: str, value: Any, published: bool) -> bool:
    """A remedy is on by default, and off under the paper's preset."""
    if value not in (None, True, False):
        raise InputError(f"{name} must be true or false, not {value!r}.")
    return not published if value is None else bool(value)
