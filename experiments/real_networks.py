"""The default beside the paper's preset and plain methods, on every real network.

python -m experiments.real_networks ties
python -m experiments.real_networks groups
python -m experiments.real_networks no-groups
python -m experiments.real_networks geometry
"""

import argparse
import warnings
from collections import Counter
from functools import partial

import networkx as nx
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_mutual_info_score, log_loss, roc_auc_score

import torchlsm as lsm
from experiments.datasets import NO_ADDITIONS, data_path, real
from experiments.scale import sparse_network
from experiments.timing import timed
from torchlsm.validation import _split

GROUPS = "karate", "dolphins", "football", "school", "eu_core"
ATTRIBUTES = {"lazega": "office", "london_gang": "Birthplace"}
MODELS = {
    "default": {},
    "no additions": NO_ADDITIONS,
    "paper": {"preset": "paper"},
}


def with_groups(name, sample=None):
    """A network and its known groups. A ``sample`` seed makes a quarter of the nodes the egos."""
    if name in ATTRIBUTES:
        nodes = lsm.read_node_table(data_path(f"{name}/nodes.csv"))
        return real(name, directed=name == "lazega"), nodes[ATTRIBUTES[name]]
    known = lsm.read_node_table(data_path(f"groups/{name}.nodes.csv"))["group"]
    egos = known.index
    if sample is not None:
        egos = np.random.default_rng(sample).permutation(egos)[: round(len(egos) / 4)]
    return lsm.read_edges(data_path(f"groups/{name}.edges.csv"), egos=list(egos)), known


def observed_graph(network):
    """Undirected, over egos and then alters."""
    below = sparse.csr_array((len(network.alters), len(network.labels)))
    ties = sparse.vstack([sparse.hstack([network.Y, network.contacts]), below], "csr")
    return (ties + ties.T).sign()


def plain_predictions(training, first, second):
    """Resource allocation, and a regression on shared alters (or neighbours) and their numbers."""
    graph, n = observed_graph(training), len(training.egos)
    allocation = (graph[:n].multiply(1 / graph.sum(axis=0).clip(1)) @ graph[:n].T).toarray()
    contacts = training.contacts if training.alters else graph
    sizes = np.log1p(contacts.sum(axis=1))
    shared = np.log1p((contacts @ contacts.T).toarray())
    features = np.stack([shared, sizes[:, None] + sizes - 2 * sizes.mean()], -1)
    seen = ~training.blocks["ego"].hidden.toarray() & np.tri(n, k=-1, dtype=bool)
    regression = LogisticRegression().fit(features[seen], training.Y.toarray()[seen] > 0)
    return {
        "regression": regression.predict_proba(features[first, second])[:, 1],
        "resource allocation": allocation[first, second],
    }


def held_out(network, fold_seeds=0, models=MODELS):
    """AUC and log-loss on a random 15% of the ego pairs, or over the folds of `cross_validate`."""
    first, second = np.triu_indices(len(network.egos), 1)
    tie = network.Y[first, second] > 0
    tests = [] if fold_seeds else [np.random.default_rng(0).random(len(tie)) < 0.15]
    every = pd.MultiIndex.from_arrays([network.labels[first], network.labels[second]])
    for seed in range(fold_seeds):
        for _, fold in _split(network, 5, seed).groupby("fold"):
            tests.append(every.isin(pd.MultiIndex.from_frame(fold[["source", "target"]])))
    rows = []
    for test in tests:
        pairs = network.labels.to_numpy()[np.column_stack([first[test], second[test]])]
        training = network.hide(pairs)
        scores = {k: lsm.fit(training, **v).link_probabilities(pairs) for k, v in models.items()}
        for name, score in (
            scores | plain_predictions(training, first[test], second[test])
        ).items():
            loss = np.nan if name == "resource allocation" else log_loss(tie[test], score)
            rows.append((name, roc_auc_score(tie[test], score), loss))
    means = pd.DataFrame(rows).groupby(0, sort=False).mean()
    return {name: f"{auc:.3f} / {loss:.3f}" for name, (auc, loss) in means.iterrows()}


def ties():
    for name in ("nodobo", "enron37"):
        yield name, held_out(real(name), 3)
    for name in ("montagna", "caviar", "lazega", "london_gang"):
        yield name, held_out(real(name))
    for name in GROUPS:
        yield name, held_out(with_groups(name)[0])
    for name in GROUPS[2:]:  # the others have too few ties among their egos
        yield f"{name}, ego sample", held_out(with_groups(name, 0)[0])


def agreement(network, known):
    """Adjusted mutual information over the egos. Louvain's is the mean of five seeds."""
    known, graph = known.reindex(network.egos), nx.Graph(observed_graph(network))
    scores = {}
    for name in ("default", "paper"):
        found = lsm.fit(network, **MODELS[name]).clusters()
        scores[name] = adjusted_mutual_info_score(known, found["cluster"])
        if name == "default":
            scores |= {
                "groups": found["cluster"].max(),
                "strong": found["strength"].iloc[0] == "strong",
            }
    by_seed = []
    for seed in range(5):
        groups = enumerate(nx.community.louvain_communities(graph, seed=seed))
        found = pd.Series({node: k for k, nodes in groups for node in nodes}).sort_index()
        by_seed.append(adjusted_mutual_info_score(known, found[: len(known)]))
    return scores | {"Louvain": np.mean(by_seed), "known groups": known.nunique()}


def groups():
    for name in (*GROUPS, *ATTRIBUTES):
        yield name, pd.Series(agreement(*with_groups(name)), dtype=float).round(2)
    for name in GROUPS:
        samples = pd.DataFrame([agreement(*with_groups(name, seed)) for seed in range(3, 8)])
        yield f"{name}, five ego samples", samples.mean().round(2)


def no_groups():
    makers = {
        "random graphs": lambda seed: lsm.EgoNetwork.from_networkx(
            nx.gnp_random_graph(60, 0.1, seed)
        ),
        "maps of 60 nodes": lambda seed: lsm.simulate(60, 0, seed)[0],
        "maps of 28 egos with alters": lambda seed: lsm.simulate(28, 1000, seed)[0],
    }
    for name, make in makers.items():
        yield name, Counter(lsm.fit(make(seed)).cluster_strength()["verdict"] for seed in range(20))


def geometry():
    """Where squared distance stays the default: with alters, and on a large network."""
    both = {name: {"geometry": name, "restarts": 3} for name in ("squared", "heavy_tailed")}
    quick = {name: options | {"calibrate": False} for name, options in both.items()}
    for name in ("nodobo", "enron37"):
        yield f"{name}, uncalibrated", held_out(real(name), 1, quick)
    cases = {
        "nodobo, seconds": (real("nodobo"), {}),
        "10⁵ nodes, seconds": (sparse_network(10**5)[0], {"restarts": 1, "activity": False}),
    }
    for name, (network, options) in cases.items():
        fits = {key: partial(lsm.fit, network, **own | options) for key, own in both.items()}
        yield name, {key: round(timed(fit)[1], 1) for key, fit in fits.items()}


if __name__ == "__main__":
    studies = {"ties": ties, "groups": groups, "no-groups": no_groups, "geometry": geometry}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", choices=studies)
    warnings.simplefilter("ignore", RuntimeWarning)
    for name, row in studies[parser.parse_args().study]():
        print(f"{name:28}", "; ".join(f"{key} {value}" for key, value in row.items()), flush=True)
