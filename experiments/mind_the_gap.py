"""Mind the Gap on planted tables and the zoo, beside a Bernoulli mixture and k-means.

Name any of the parts accuracy, limits, choice and speed; by default all of them run.
"""

import sys
import time
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logsumexp
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, f1_score

import torchlsm as lsm
from experiments.datasets import data_path, real

SEEDS = range(5)


class Case(NamedTuple):
    table: np.ndarray
    clusters: np.ndarray
    groups: np.ndarray | None = None  # for the leading columns, which lie in planted groups
    distinguishing: np.ndarray | None = None


def recipe_a(seed, high=0.9, n=600):
    """Six groups that mark clusters, two that do not, six lone columns, and flipped cells."""
    rng = np.random.default_rng(seed)
    clusters = rng.integers(4, size=n)
    homes = [0], [1], [2], [3], [0, 1], [0, 2]
    rates = [np.where(np.isin(clusters, home), high, 1 - high) for home in homes] + [0.5, 0.5]
    sizes, is_or = [4] * 6 + [6, 6], [True, False] * 3 + [False, True]
    blocks = [
        (rng.random(n) < rate)[:, None] & (rng.random((n, size)) < (0.5 if either else 1))
        for rate, size, either in zip(rates, sizes, is_or, strict=True)
    ]
    table = np.hstack([*blocks, rng.random((n, 6)) < [0.05, 0.1, 0.2, 0.3, 0.4, 0.5]])
    table ^= rng.random(table.shape) < 0.02
    return Case(table, clusters, np.arange(8).repeat(sizes), np.arange(42) < 24)


def recipe_b(seed, rates=(0.1, 0.5), n=1500):
    """Like a call log: each cluster calls some of its own six egos."""
    rng = np.random.default_rng(seed)
    clusters = rng.integers(4, size=n)
    present = rng.random((n, 4)) < np.where(np.eye(4)[clusters], 0.9, 0.05)
    calls = present.repeat(6, axis=1) & (rng.random((n, 24)) < np.tile(np.linspace(*rates, 6), 4))
    table = np.hstack([calls, rng.random((n, 6)) < 0.03])
    seen = table.any(axis=1)
    return Case(table[seen], clusters[seen], np.arange(4).repeat(6), np.arange(30) < 24)


def zoo(seed):
    """The same 21 columns for each seed: 15 traits, and one for each number of legs."""
    animals = lsm.read_node_table(data_path("zoo/zoo.csv"), allow_repeats=True)
    table = pd.get_dummies(animals.drop(columns="type"), columns=["legs"])
    return Case(table.to_numpy(bool), animals["type"].to_numpy(int))


def bernoulli_mixture(table, k, seed, starts=4, steps=100):
    """The clusters of the best of several EM runs, with add-one smoothing."""
    rng, cells, results = np.random.default_rng(seed), table.astype(float), []
    for _ in range(starts):
        shares = rng.dirichlet(np.ones(k), len(cells))
        for _ in range(steps):
            sizes = shares.sum(axis=0)
            rates = (cells.T @ shares + 1) / (sizes + 2)
            joint = cells @ np.log(rates) + (1 - cells) @ np.log1p(-rates) + np.log(sizes + 1)
            totals = logsumexp(joint, axis=1, keepdims=True)
            shares = np.exp(joint - totals)
        results.append((totals.sum(), shares.argmax(axis=1)))
    return max(results, key=lambda result: result[0])[1]


def timed_fit(data, k, seed=0, **options):
    model = lsm.MindTheGap(k, seed=seed, progress=False, **options)
    start = time.process_time()
    return model.fit(data), time.process_time() - start


def scores(case, seed):
    k = len(set(case.clusters))
    model, seconds = timed_fit(case.table, k, seed)
    described, cluster_ari = model.describe(), partial(adjusted_rand_score, case.clusters)
    found = {"cluster ARI": cluster_ari(model.labels_)}
    if case.groups is not None:
        found["group ARI"] = adjusted_rand_score(case.groups, model.groups_[: len(case.groups)])
        found["selection F1"] = f1_score(case.distinguishing, model.distinguishing_)
    return found | {
        "mixture ARI": cluster_ari(bernoulli_mixture(case.table, k, seed)),
        "k-means ARI": cluster_ari(KMeans(k, n_init=4, random_state=seed).fit_predict(case.table)),
        "flagged groups": described.groups["distinguishing"].sum(),
        "agreement": described.agreement,
        "called stable": not described.doubt,
        "seconds": seconds,
    }


def compare(recipes):
    for name, recipe in recipes.items():
        results = pd.DataFrame([scores(recipe(seed), seed) for seed in SEEDS]).astype(float)
        print(name, results.agg(["mean", "min", "max"]).round(2).to_string(), sep="\n", flush=True)


def accuracy():
    compare({"A": recipe_a, "B": recipe_b, "Zoo": zoo})


def limits():
    warnings.filterwarnings("ignore", ".* at most one 1")
    compare(
        {
            "B, mostly single ones": partial(recipe_b, rates=(0.03, 0.15)),
            "A, narrow gap": partial(recipe_a, high=0.75),
            "A, no gap": partial(recipe_a, high=0.5),
        }
    )


def choice():
    recipes = {"A": recipe_a, "B": recipe_b, "A, no gap": partial(recipe_a, high=0.5)}
    for name, recipe in recipes.items():
        fits = [timed_fit(recipe(seed).table, None, seed) for seed in SEEDS]
        counts, seconds = [model.n_clusters_ for model, _ in fits], [fit[1] for fit in fits]
        print(f"{name}: K = {counts} by ELBO, in {np.mean(seconds):.1f} s each", flush=True)


def speed():
    for name, k in (("enron37", 4), ("enron37", None), ("nodobo", None)):
        model, seconds = timed_fit(real(name), k)
        distinct = len(model.table.distinct)
        print(f"{name}, {distinct} distinct rows: {seconds:.1f} s\n{model.summary()}", flush=True)
    tables = [recipe_a(0, n=n).table for n in (600, 2400, 9600)]
    for table in [*tables, np.tile(tables[0], (100, 1))]:
        model, seconds = timed_fit(table, 4)
        print(
            f"A, {len(table)} rows, {len(model.table.distinct)} distinct: {seconds:.1f} s, "
            f"{model.describe().restarts['rounds'].sum()} rounds",
            flush=True,
        )
    for copies in (2, 4):
        wide = np.hstack([recipe_a(seed).table for seed in range(copies)])
        print(f"A side by side, {wide.shape[1]} columns: {timed_fit(wide, 4)[1]:.1f} s", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, limits, choice, speed)}
    for name in sys.argv[1:] or parts:
        parts[name]()
