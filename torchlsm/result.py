"""A fitted model, with the ways in and out of it."""

import os
from typing import Any

import numpy as np
import pandas as pd
import torch

from torchlsm.analysis.answers import Answers
from torchlsm.archive import damaged, read_archive
from torchlsm.data.labels import position_table
from torchlsm.data.network import EgoNetwork
from torchlsm.devices import check_device
from torchlsm.errors import InputError
from torchlsm.inference.placement import place_alters
from torchlsm.migration import complete_posterior_, upgrade_fit
from torchlsm.model.precision import full_precision
from torchlsm.storage import KIND, save_fit, unpack_fit


class Fit(Answers):
    """``model``, ``elbo`` and ``trace`` are the variational result; the rest use ``posterior``."""

    @full_precision
    def place_alters(self, ties: Any, **reading: Any) -> pd.DataFrame:
        """Positions on this map, and their standard deviations, for alters that it lacks.

        ``ties`` is an ``EgoNetwork`` of some or all of the same egos, or anything that
        ``read_edges`` reads, with ``reading`` as its options. Nothing is refitted.
        """
        if not isinstance(ties, EgoNetwork):
            from torchlsm.data.readers.edges import read_edges  # the model needs no reader

            ties = read_edges(ties, self.network.egos, directed=self.network.directed, **reading)
        centres, covariances = self._framed(*place_alters(self.posterior, ties))
        spreads = position_table(np.sqrt(covariances.diagonal(0, 1, 2)), ties.alters)
        return position_table(centres, ties.alters).join(spreads.add_suffix("_sd"))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything to one file, replacing it atomically. ``torchlsm.load`` opens it."""
        save_fit(self, path)

    def report(
        self, path: str | os.PathLike[str], colour: Any = None, k: int | None = None
    ) -> None:
        """Write the analysis as one self-contained HTML page, replacing it atomically.

        ``colour`` is an attribute for the map: a Series or a dict, by label. ``k`` fixes the
        number of clusters.
        """
        from torchlsm.report.page import write_report  # Matplotlib is slow to import

        write_report(self, path, colour, k)


def load(path: str | os.PathLike[str], device: str | torch.device = "cpu", **own: Any) -> Any:
    """Open a saved :class:`Fit` or :class:`MindTheGap`.

    A file holds no code, so a fit with the user's own ``terms``, ``family``, ``geometry``,
    ``prior`` or ``encoder`` (and ``features``) needs new instances of them under those keywords,
    and a fit of a subclass needs a new one as ``model``. Their weights are restored.
    """
    check_device(device)
    kind, version, content = read_archive(path)
    try:
        if kind != KIND:
            from torchlsm.gap.module import MindTheGap  # slow to import, and seldom needed

            return MindTheGap.from_archive(content, device)
        if version > 1:
            return Fit(*unpack_fit(content, path, device, own))
        fit = Fit(*unpack_fit(upgrade_fit(content), path, device, own))
        complete_posterior_(fit.posterior)
        return fit
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise damaged(path) from error
