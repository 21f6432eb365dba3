"""Posterior draws for ArviZ."""

from typing import Any

import numpy as np
import torch

from torchlsm.errors import InputError
from torchlsm.inference.alignment import procrustes
from torchlsm.inference.posterior import Posterior
from torchlsm.limits import check_dense


def to_arviz(posterior: Posterior, positions: np.ndarray) -> Any:
    """Everything but the alters, with each draw of ``z`` aligned to ``positions``."""
    try:
        import arviz
    except ImportError:
        raise InputError("to_arviz needs ArviZ: install torchlsm with its [arviz] extra.") from None

    model = posterior.model
    check_dense(100 * positions.size, "Draws of every position", "use position_covariances()")
    batches = list(posterior.summary_states(alters=False))
    values = {name: torch.cat([batch[name] for batch in batches]).cpu() for name in batches[0]}
    rotation, shift = procrustes(values["z"], torch.tensor(positions).to(values["z"]))
    coefficients = model.coefficients
    draws = dict(zip(coefficients.labels, coefficients.of(values).T, strict=True))
    for name, value in (values | {"z": values["z"] @ rotation + shift}).items():
        if name not in coefficients.factors:
            draws[name] = value
    by_chain = {
        name: value.unflatten(0, (-1, posterior.chain_count)).transpose(0, 1).numpy()
        for name, value in draws.items()
    }
    labels: dict[str, Any] = {
        "coords": {
            "ego": list(model.network.egos),
            "axis": [f"z{axis + 1}" for axis in range(positions.shape[1])],
        },
        "dims": {name: ["ego", "axis"][: value.ndim - 1] for name, value in draws.items()},
    }
    if arviz.__version__.startswith("0."):  # the last series for Python 3.11
        return arviz.from_dict(posterior=by_chain, **labels)
    return arviz.from_dict({"posterior": by_chain}, **labels)
