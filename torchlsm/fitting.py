"""``fit``: from a network to a result."""

import copy
import warnings
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from torchlsm import __version__
from torchlsm.data.network import EgoNetwork
from torchlsm.inference.posterior import Posterior
from torchlsm.inference.restarts import fit_variational
from torchlsm.model.module import LatentSpaceModel
from torchlsm.model.options import ModelOptions, check_whole
from torchlsm.progress import Progress
from torchlsm.result import Fit


def fit(
    network: EgoNetwork,
    dim: int = ModelOptions.dim,
    *,
    restarts: int = 10,
    seed: int = 0,
    device: str | torch.device = "cpu",
    dtype: torch.dtype = torch.float64,
    progress: bool | None = None,
    max_iterations: int = 2000,
    terms: Iterable[nn.Module] = (),
    **options: Any,
) -> Fit:
    """Fit the latent space model.

    Args:
        restarts: the number of starts; the one with the highest ELBO is kept.
        progress: whether to show progress bars; by default, only on a terminal.
        max_iterations: for each start. A fit that needs more says that it did not converge.
        options: those of :class:`LatentSpaceModel`, such as ``preset="paper"``.
    """
    check_whole("restarts", restarts, 1)
    check_whole("seed", seed, 0, 2**63 - 1)
    check_whole("max_iterations", max_iterations, 1)
    model = LatentSpaceModel(network, dim, terms=copy.deepcopy(list(terms)), **options)
    model.to(device, dtype)
    search, _ = fit_variational(model, restarts, seed, max_iterations, Progress(progress))
    settings: dict[str, Any] = {"restarts": restarts, "seed": seed, "max_iterations": max_iterations}
    settings |= {"versions": {"torchlsm": __version__, "torch": str(torch.__version__)}}
    result = Fit(model, search, Posterior(model), settings)
    if not result.converged:
        warnings.warn(result.warnings[0], RuntimeWarning, stacklevel=2)
    return result
