"""Cross-validation: how well models predict pairs that they were not shown."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from torchlsm.analysis.scores import CrossValidation, score_predictions
from torchlsm.data.network import EGO_BLOCK, EgoNetwork
from torchlsm.data.slices import Slice
from torchlsm.distributed import digest, share
from torchlsm.errors import InputError, check_seed, check_whole
from torchlsm.fitting import fit
from torchlsm.model.joint import check_network
from torchlsm.progress import Progress

MAX_PAIRS = 1_000_000  # a larger network is tested on a uniform sample of this many pairs
_COMPARED = (
    "dim",
    "family",
    "geometry",
    "prior",
    "method",
    "preset",
    "activity",
    "ego_terms",
    "drift",
    "persistence",
    "calibrate",
    "prior_scale",
    "terms",
)


def cross_validate(
    network: EgoNetwork,
    folds: int = 5,
    *,
    seed: int = 0,
    progress: bool | None = None,
    distributed: bool | None = None,
    **options: Any,
) -> CrossValidation:
    """Hide each fold of the ego–ego pairs in turn, refit, and score the hidden pairs.

    A two-mode network is tested on its pairs from ego to alter, and the last tie of each alter is
    never hidden, since an alter without one would not be in the data. With periods or layers, a
    pair is hidden in one of them at a time.

    ``options`` go to :func:`fit`. A list for ``dim``, ``family``, ``geometry``, ``prior``,
    ``method``, ``preset``, ``activity``, ``ego_terms``, ``drift``, ``persistence``, ``calibrate``
    or ``prior_scale``, or a list of lists for ``terms``, compares every combination.
    The result has each model's AUC, average precision and log-loss (means over folds, with their
    standard errors), and the same ranks for scores that need no model.
    """
    check_network(network)
    check_whole("folds", folds, 2)
    check_seed(seed)
    pairs, models = _split(network, folds, seed), _combinations(options)
    jobs = list(itertools.product(range(folds), [*models, None]))

    def predict(numbers: Sequence[int]) -> list[pd.DataFrame]:
        tables = []
        with Progress(progress).stage("Cross-validating", len(numbers)) as tick:
            for fold, name in (jobs[number] for number in numbers):
                held_out = pairs[pairs["fold"] == fold]
                ends = held_out.drop(columns=["tie", "fold"])
                training = network.hide(ends)
                if name is None:
                    scores = _model_free_scores(training, ends)
                else:
                    fitted = fit(
                        training, seed=seed, progress=False, distributed=False, **models[name]
                    )
                    scores = {name: fitted.link_probabilities(ends).to_numpy()}
                tables.append(
                    pd.concat(held_out.assign(model=key, score=scores[key]) for key in scores)
                )
                tick()
        return tables

    tables = share(
        predict,
        len(jobs),
        lambda: digest(network, seed, models.keys(), _plain(options)),
        distributed,
    )
    predictions = pd.concat(tables, ignore_index=True)
    predictions["is_probability"] = predictions["model"].isin(models)
    return score_predictions(predictions)


def _split(network: EgoNetwork, folds: int, seed: int) -> pd.DataFrame:
    """The observed pairs of the first block, in folds that each hold an equal share of the ties."""
    rng, slices = np.random.default_rng(seed), network.every_slice
    anchors = _anchors(network, rng) if network.two_mode else None
    table = pd.concat([_pairs_of(network, one, anchors, rng) for one in slices], ignore_index=True)
    tie = table["tie"].to_numpy()
    if min(tie.sum(), (~tie).sum()) < folds:
        raise InputError(
            f"{folds} folds need at least {folds} tied and {folds} untied "
            f"{'ego–alter' if network.two_mode else 'ego'} pairs to test on; "
            f"there are {tie.sum()} and {(~tie).sum()}."
        )
    return table.sort_values("tie", kind="stable").assign(fold=np.arange(len(table)) % folds)


def _pairs_of(
    network: EgoNetwork, one: Slice, anchors: np.ndarray | None, rng: Any
) -> pd.DataFrame:
    """In random order, and a share of ``MAX_PAIRS`` at most."""
    ties, most = next(iter(one.blocks.values())), MAX_PAIRS // len(network.every_slice)
    n, m = ties.counts.shape
    source, target = np.divmod(rng.choice(n * m, min(n * m, 2 * most), replace=False), m)
    observed = network.windows.observed[one.period] if network.periods else np.ones(n, bool)
    if anchors is not None:
        kept = source != anchors[target]
    else:
        kept = (source != target if one.directed else source < target) & observed[target]
    kept &= ~ties.hidden[source, target] & observed[source]
    source, target = source[kept][:most], target[kept][:most]
    tie = ties.counts[source, target] > 0 if len(source) else np.zeros(0, bool)
    labels, axes = (
        network.labels.to_numpy(),
        ["period"] * bool(network.periods) + ["layer"] * bool(network.layers),
    )
    ends = {"source": labels[source], "target": labels[target + n * network.two_mode]}
    return pd.DataFrame(ends | dict(zip(axes, network.names_of(one), strict=True)) | {"tie": tie})


def _anchors(network: EgoNetwork, rng: np.random.Generator) -> np.ndarray:
    """For each alter, one of its egos at random."""
    weights = network.contacts.astype(float)
    weights.data = 1 + rng.random(weights.nnz)
    return weights.argmax(axis=0)


def _plain(options: dict[str, Any]) -> list[Any]:
    """Without the memory addresses that differ from process to process."""
    return [
        (name, re.sub(r" at 0x\w+", "", repr(value))) for name, value in sorted(options.items())
    ]


def _combinations(options: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The options of each model, by a name made of those that vary."""

    def varies(name: str, value: Any) -> bool:
        if name not in _COMPARED or not isinstance(value, list | tuple | range):
            return False
        return name != "terms" or any(isinstance(one, list | tuple) for one in value)

    varied = {name: value for name, value in options.items() if varies(name, value)}
    models: dict[str, dict[str, Any]] = {}
    for values in itertools.product(*varied.values()):
        own = dict(zip(varied, values, strict=True))
        label = ", ".join(f"{name}={value}" for name, value in own.items()) or "model"
        models[f"{label} ({len(models) + 1})" if label in models else label] = options | own
    if not models:
        raise InputError("A list of options to compare is empty.")
    return models


def _model_free_scores(network: EgoNetwork, ends: pd.DataFrame) -> dict[str, np.ndarray]:
    _, source, target = next(iter(network.locate(ends).values()))
    if network.two_mode:
        ties = network.contacts
        shared = ties @ ties.T
        shared.setdiag(0)
        return {
            "paths of three ties": shared[source].multiply(ties.T.tocsr()[target]).sum(axis=1),
            "degree product": ties.sum(axis=1)[source] * network.alter_degrees[target],
        }

    def overlap(ties: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        degree = ties.sum(axis=1)
        return (ties @ ties.T)[source, target], degree[source], degree[target]

    common, first, second = overlap((network.Y + network.Y.T).sign())
    scores = {"common neighbours": common, "degree product": first * second}
    if len(network.slices) > 1:
        first, *others = (one.blocks[EGO_BLOCK].counts.sign() for one in network.slices)
        elsewhere = sum(others, first)
        scores["the pair's other ties"] = (elsewhere + elsewhere.T)[source, target]
    if network.alters:
        shared, first, second = overlap(network.contacts)
        scores |= {
            "shared alters": shared,
            "Jaccard of alters": shared / np.maximum(first + second - shared, 1),
        }
    return scores
