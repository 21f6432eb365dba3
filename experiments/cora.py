"""A two-layer GCN on Cora, trained through torchlsm and as a VGAE, on seen and on unseen nodes."""

import argparse
import itertools
from functools import partial

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from scipy import sparse
from sklearn.metrics import roc_auc_score
from torch import nn

import torchlsm as lsm
from experiments.datasets import data_path

STEPS, RATE, HIDDEN = 200, 0.01, 32
REGULARISED = {"dropout": 0.5, "radius": 1.3}  # chosen on split 0, which is not reported


class GCN(nn.Module):
    """The VGAE's encoder. It may drop a share of the words and ties, and keep means on a sphere."""

    def __init__(self, n_words, dim, dropout=0.0, radius=None):
        super().__init__()
        self.words = nn.EmbeddingBag(n_words, HIDDEN, mode="sum")
        self.second, self.dropout = nn.Linear(HIDDEN, 2 * dim), dropout
        self.radius, self.gives_variances = radius, True
        self.bias = nn.Parameter(torch.zeros(HIDDEN))
        nn.init.zeros_(self.second.bias)
        for layer in (self.words, self.second):
            nn.init.xavier_uniform_(layer.weight)

    def forward(self, words, offsets, ties):
        if self.training:
            ties = ties[:, torch.rand(ties.shape[1]) >= self.dropout]
        loops = torch.arange(len(offsets)).expand(2, -1)
        source, target = torch.cat([ties, ties.flip(0), loops], 1)
        root = torch.bincount(source) ** -0.5

        def spread(h):
            weighted = (root[source] * root[target])[:, None] * h.index_select(0, source)
            return torch.zeros_like(h).index_add(0, target, weighted)

        kept = F.dropout(torch.ones(len(words)), self.dropout, self.training)
        hidden = (spread(self.words(words, offsets, kept)) + self.bias).relu()
        mean, log_variance = self.second(spread(hidden)).chunk(2, 1)
        mean = self.radius * F.normalize(mean) if self.radius else mean
        return (mean, log_variance) if self.gives_variances else mean


def split(unseen, seed):
    """Inputs for training, inputs for testing, and test pairs with their labels.

    Seen: a tenth of the ties are tested, and 85% are trained on. Unseen: a tenth of the nodes are
    left out of training, and all their ties are predicted from their words alone.
    """
    edges, words = (pd.read_csv(data_path(f"cora/{name}.csv.gz")) for name in ("edges", "words"))
    rng, n = np.random.default_rng(seed), words["node"].max() + 1
    rank = rng.permutation(n)  # so that the unseen nodes come last
    x = sparse.csr_array((np.ones(len(words)), (rank[words["node"]], words["word"])))
    ties = rng.permutation(np.unique(np.sort(rank[edges.to_numpy()]), axis=0))
    n_seen = n * 9 // 10 if unseen else n
    share = np.arange(len(ties)) / len(ties)
    is_test = ties[:, 1] >= n_seen if unseen else share < 0.1
    training = torch.tensor(ties[~is_test if unseen else share >= 0.15].T)
    others = np.sort(np.c_[rng.integers(n, size=9999), rng.integers(n_seen * unseen, n, 9999)])
    others = others[(others[:, 0] < others[:, 1]) & ~np.isin(others @ [n, 1], ties @ [n, 1])]
    pairs = torch.tensor(np.r_[ties[is_test], others].T)

    def inputs(rows):
        return torch.tensor(rows.indices).long(), torch.tensor(rows.indptr[:-1]).long(), training

    return inputs(x[:n_seen]), inputs(x), pairs, np.arange(pairs.shape[1]) < is_test.sum()


def train(loss, *groups):
    optimiser = torch.optim.Adam(groups, RATE)
    for _ in range(STEPS):
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()


def vgae(encoder, inputs, dim):
    """Kipf and Welling's loss, with sampled non-ties as in PyG. Returns the geometry."""
    n, ties = len(inputs[1]), inputs[2]

    def loss():
        mean, log_variance = encoder(*inputs)
        z = mean + torch.randn_like(mean) * (log_variance / 2).exp()
        others = torch.randint(n, (2, 2 * ties.shape[1]))
        tied, untied = ((z[ends[0]] * z[ends[1]]).sum(1) for ends in (ties, others))
        kl = (mean.square() + log_variance.exp() - log_variance - 1).sum(1).mean() / 2
        return F.softplus(-tied).mean() + F.softplus(untied).mean() + kl / n

    train(loss, {"params": encoder.parameters()})
    return "dot"


def by_elbo(encoder, inputs, dim, words=False):
    """With ``words``, papers are egos and their words are alters, on the same map."""
    word, offsets, (source, target) = (one.numpy() for one in inputs)
    ties = sparse.csr_array((np.ones(len(source)), (source, target)), (len(offsets),) * 2)
    uses = sparse.csr_array((np.ones(len(word)), word, np.r_[offsets, len(word)]))
    network = lsm.EgoNetwork.from_matrices(ties + ties.T, uses if words else None)
    encoder.gives_variances = False
    terms = [lsm.Activity()] * words
    model = lsm.LatentSpaceModel(
        network, dim, terms=terms, encoder=encoder, features=inputs
    ).float()
    free = {"params": model.latents.parameters(), "lr": 5 * RATE if words else RATE}
    train(
        lambda: -model.elbo(kl_weight=0.1 if words else 1), {"params": encoder.parameters()}, free
    )
    return "squared"


METHODS = {
    "VGAE": (vgae, {}),
    "VGAE, dropout": (vgae, {"dropout": REGULARISED["dropout"]}),
    "VGAE, dropout, sphere": (vgae, REGULARISED),
    "torchlsm, citations alone": (by_elbo, {}),
    "torchlsm, dropout, sphere, words as alters": (partial(by_elbo, words=True), REGULARISED),
}


def score(name, dim, unseen, seed):
    (method, options), (training, testing, pairs, labels) = METHODS[name], split(unseen, seed)
    torch.manual_seed(seed)
    encoder = GCN(int(testing[0].max()) + 1, dim, **options)
    decoder = lsm.Decoder(geometry=method(encoder, training, dim))
    encoder.eval().gives_variances = False
    with torch.no_grad():
        return roc_auc_score(labels, decoder.logits(encoder(*testing), pairs))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dims", type=int, nargs="+", default=[8, 16, 32])
    parser.add_argument("--splits", type=int, default=3)
    arguments = parser.parse_args()
    jobs = itertools.product(METHODS, arguments.dims, (False, True), range(1, 1 + arguments.splits))
    table = pd.DataFrame(
        [(*job, score(*job)) for job in jobs], columns=["method", "D", "nodes", "split", "auc"]
    )
    table["nodes"] = table["nodes"].map({False: "seen", True: "unseen"})
    print(table.pivot_table("auc", "method", ["nodes", "D"], sort=False).round(3).to_string())
