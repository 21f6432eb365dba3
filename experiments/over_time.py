"""Periods and layers: prediction on real networks, and coverage and changes in simulations."""

import argparse
import warnings
from dataclasses import dataclass
from functools import partial
from itertools import combinations, permutations

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import orthogonal_procrustes
from scipy.spatial.distance import cdist
from scipy.stats import chi2
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

import torchlsm as lsm
from experiments.datasets import data_path, real
from experiments.timing import peak_gigabytes, timed
from torchlsm.analysis.changes import movers


@dataclass(frozen=True)
class Case:
    """Egos in three groups 2.6 apart, or in one cloud, and alters that stay where they are."""

    egos: int = 30
    alters: int = 1000
    periods: int = 6
    groups: bool = True
    step: float = 0.0
    jump: bool = False  # ego 0 moves to the next group half way through
    quiet: float = 0.0  # the share of the lines that stop, each at its own time
    persistence: float = 0.0
    beta: float = -3.0

    def draw(self, seed):
        """The network, and the true positions (periods, egos, 2)."""
        rng, n, size = np.random.default_rng(seed), self.egos, self.egos + self.alters
        angles = 2 * np.pi * np.arange(size) / 3
        centres = 1.5 * np.column_stack([np.cos(angles), np.sin(angles)]) * self.groups
        points = rng.normal(centres, 0.4 if self.groups else 1)
        walks = rng.normal(0, self.step, (self.periods, n, 2)).cumsum(0)
        paths = points[:n] + walks - walks.mean(0)
        paths[self.periods // 2 :, 0] += self.jump * (centres[1] - centres[0])
        activity = rng.normal(0, 0.5, size)
        level = np.where(np.arange(size) < n, -0.5, self.beta) + activity
        stops = np.full(size, self.periods)
        stopping = rng.choice(np.arange(1, n), round(self.quiet * n), replace=False)
        stops[stopping] = rng.integers(1, self.periods, len(stopping))
        rows, tied = [], np.zeros((n, size), bool)
        for period, egos in enumerate(paths):
            logit = level + activity[:n, None] + self.persistence * tied
            logit -= cdist(egos, np.vstack([egos, points[n:]]), "sqeuclidean")
            tied = np.triu(rng.logistic(size=logit.shape) < logit, 1)
            source, target = np.nonzero(tied & (stops > period) & (stops[:n, None] > period))
            rows.append(pd.DataFrame({"source": source, "target": target, "period": period + 1}))
        return lsm.read_edges(pd.concat(rows), range(n), period="period"), paths


CASES = {
    "drifting": Case(groups=False, step=0.25),
    "drifting, persistent": Case(groups=False, step=0.25, persistence=3, beta=-4),
    "drifting, going quiet": Case(groups=False, step=0.25, quiet=1 / 3),
    "still": Case(),
    "still, going quiet": Case(quiet=1 / 3),
    "still, persistent, going quiet": Case(quiet=1 / 3, persistence=3, beta=-4),
    "jump": Case(jump=True),
    "jump, persistent": Case(jump=True, persistence=3, beta=-4),
    "jump, drifting": Case(jump=True, step=0.15),
}


def covered(fit, paths):
    """The share of observed positions inside their 95% ellipse, after one turn and shift."""
    periods, observed = fit.network.periods, fit.network.windows.observed
    centres = np.stack([fit.positions(one).to_numpy() for one in periods])[observed]
    covariances = np.stack([fit.position_covariances(one) for one in periods])[observed]
    centres, true = centres - centres.mean(0), paths[observed] - paths[observed].mean(0)
    errors = true @ orthogonal_procrustes(true, centres)[0] - centres
    squared = np.einsum("ia,iab,ib->i", errors, np.linalg.inv(covariances), errors)
    return np.mean(squared <= chi2.ppf(0.95, 2))


def simulated(name, seeds):
    rows = []
    for seed in seeds:
        network, paths = CASES[name].draw(seed)
        fit, seconds = timed(partial(lsm.fit, network))
        changes = fit.changes()
        moved = movers(changes)
        rows.append(
            {
                "covered": covered(fit, paths),
                "moved": len(moved) / len(network.egos),
                "ego 0 leads": list(changes.index[:1]) == ["0"],
                "went quiet": (changes["change"] == "went quiet").sum() / len(network.egos),
                "step": fit.scales().loc["drift_step", "mean"],
                "converged": fit.converged,
                "seconds": seconds,
            }
        )
        print(
            name,
            seed,
            fit.posterior.method,
            pd.Series(rows[-1], dtype=float).round(3).to_dict(),
            flush=True,
        )
    return pd.DataFrame(rows, dtype=float).mean()


def scores(tie, chances, is_probability=True):
    found = {"auc": roc_auc_score(tie, chances), "ap": average_precision_score(tie, chances)}
    return found | ({"log_loss": log_loss(tie, chances)} if is_probability else {})


def drift_case():
    """The network with its test rows hidden, and those rows."""
    edges, test = (
        pd.read_csv(data_path(f"peer_cases/drift100x8.{part}.csv.gz")) for part in ("edges", "test")
    )
    return lsm.read_edges(edges, range(100), period="period").hide(test.iloc[:, :3]), test


def drift(seeds):
    (network, test), rows = drift_case(), {}
    for seed in seeds:
        fit, seconds = timed(partial(lsm.fit, network, seed=seed))
        chances, more = timed(partial(fit.link_probabilities, test.iloc[:, :3]))
        rows[seed] = scores(test["tie"], chances) | {"seconds": seconds + more}
    return pd.DataFrame(rows).T


def folds_of(network, name, layer=None):
    """Every pair in every period, or in one layer, dealt into five folds."""
    pairs = (permutations if network.directed else combinations)(network.egos, 2)
    table = pd.DataFrame(pairs, columns=["source", "target"])
    rows, parts = network.rows(table).ends, []
    for one in network.slices:
        if layer in (None, *network.names_of(one)):
            tie = one.blocks["ego"].counts[rows[0], rows[1]] > 0
            parts.append(table.assign(**{name: network.names_of(one)[0]}, tie=tie))
    table = pd.concat(parts).sample(frac=1, random_state=0).sort_values("tie", kind="stable")
    return [table.iloc[fold::5] for fold in range(5)]


def caviar(folds):
    """Separate maps are those of everybody, so that they too can tell who is absent."""
    network, rows = real("caviar", period="phase"), []
    for fold in folds:
        test = folds_of(network, "period")[fold]
        ends, training = test.iloc[:, :3], network.hide(test.iloc[:, :3])
        models = {"default": {}, "no persistence": {"persistence": False}}
        models["one map"] = {"persistence": False, "drift": False}
        found = {
            k: lsm.fit(training, **own).link_probabilities(ends).to_numpy()
            for k, own in models.items()
        }
        found["separate maps"] = np.zeros(len(test))
        for period in network.periods:
            own, fit = (
                test["period"] == period,
                lsm.fit(training.during(period), calibrate=lsm.Calibration(128)),
            )
            found["separate maps"][own] = fit.link_probabilities(ends[own].iloc[:, :2])
        rows += [{"model": name} | scores(test["tie"], one) for name, one in found.items()]
        print(pd.DataFrame(rows[-len(found) :]).round(4), flush=True)
    return pd.DataFrame(rows).groupby("model", sort=False).mean()


def nodobo(seeds):
    """Pairs that have had no tie, ranked for the month after those that are fitted."""
    whole, parts = real("nodobo", time="time").split("month"), []
    for month in whole.periods[2:]:
        network = real("nodobo", time="time", until=f"{month}-01").split("month")
        ties, n = sparse.hstack([network.Y, network.X], "csr").sign(), len(network.egos)
        first, second = np.nonzero(np.triu(ties.toarray() == 0, 1))
        pairs, later = (
            network.labels.to_numpy()[np.column_stack([first, second])],
            whole.during(month),
        )
        then = sparse.hstack([later.Y, later.X], "csr")[:, whole.labels.get_indexer(network.labels)]
        shared = sparse.hstack([ties @ ties.T, ties[:, :n] @ ties[:, n:]], "csr")
        own = {"kind": np.where(second < n, "egos", "alters"), "tie": then[first, second] > 0}
        own["shared contacts"] = shared[first, second]
        for seed in seeds:
            own[f"forecast {seed}"] = lsm.fit(network, seed=seed).forecast(pairs).to_numpy()
        parts.append(pd.DataFrame(own))
    table = pd.concat(parts)
    rows = {
        (kind, name): scores(own["tie"], own[name], False)
        | {"new ties": own["tie"].sum(), "sum": own[name].sum()}
        for kind, own in [("all", table), *table.groupby("kind")]
        for name in table.columns[2:]
    }
    return pd.DataFrame(rows).T


def montagna(folds):
    files = [data_path(f"montagna/{name}.csv") for name in ("edges", "meetings")]
    network, rows = lsm.read_edges(files, layer_from_file_name=True), []
    calls = lsm.read_edges(files[0], egos=network.egos)
    for fold in folds:
        test = folds_of(network, "layer", "edges")[fold]
        for name, own, ends in (
            ("calls alone", calls, test.iloc[:, :2]),
            ("with meetings", network, test.iloc[:, :3]),
        ):
            fit, seconds = timed(partial(lsm.fit, own.hide(ends)))
            rows.append(
                {"model": name, "seconds": seconds}
                | scores(test["tie"], fit.link_probabilities(ends))
            )
            print(rows[-1], flush=True)
    print(fit.layer_agreement().round(2).to_string())
    return pd.DataFrame(rows).groupby("model", sort=False).mean()


def cost(periods):
    """Run each in a process of its own, for its memory."""
    network, _ = Case(alters=500, periods=periods[0], groups=False, step=0.05, beta=-4).draw(0)
    before = peak_gigabytes()
    fit, seconds = timed(lambda: lsm.fit(network))
    answers = timed(lambda: (fit.changes(), fit.forecast()))[1]
    row = {"fit": seconds, "answers": answers, "gigabytes": peak_gigabytes() - before}
    state = {name: one.requires_grad_() for name, one in fit.posterior.centre().items()}
    row["gradient"] = timed(lambda: fit.model.log_joint(state).backward(), 9)[1]
    return pd.Series(row | {"converged": fit.converged}, name=f"{network}, {fit.posterior.method}")


STUDIES = {one.__name__: one for one in (drift, caviar, nodobo, montagna, cost)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=[*STUDIES, *CASES])
    parser.add_argument("numbers", type=int, nargs="*", help="seeds, folds or periods (0 to 4)")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", RuntimeWarning)  # the share that converged is reported
    name, numbers = arguments.study, arguments.numbers or range(5)
    result = STUDIES[name](numbers) if name in STUDIES else simulated(name, numbers)
    print(name, result.astype(float).round(4).to_string(), sep="\n")
