"""A two-layer GCN on Cora, trained through torchlsm and as a VGAE, on seen and on unseen nodes."""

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


class GCN(nn.Module):
    """The VGAE's encoder. In training it may drop a share of the words and of the ties."""

    def __init__(self, n_words, dim, dropout=0.0):
        super().__init__()
        self.words = nn.EmbeddingBag(n_words, HIDDEN, mode="sum")
        self.second, self.dropout = nn.Linear(HIDDEN, 2 * dim), dropout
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
        return self.second(spread(hidden)).chunk(2, 1)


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


def train(loss, *modules):
    optimiser = torch.optim.Adam(nn.ModuleList(modules).parameters(), RATE)
    for _ in range(STEPS):
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()


def vgae(encoder, inputs, dim):
    """Kipf and Welling's loss, with sampled non-ties as in PyG."""
    n, ties = len(inputs[1]), inputs[2]

    def loss():
        mean, log_variance = encoder(*inputs)
        z = mean + torch.randn_like(mean) * (log_variance / 2).exp()
        tied, untied = (
            z[ends].prod(0).sum(1) for ends in (ties, torch.randint(n, (2, 2 * ties.shape[1])))
        )
        kl = (mean.square() + log_variance.exp() - log_variance - 1).sum(1).mean() / 2
        return F.softplus(-tied).mean() + F.softplus(untied).mean() + kl / n

    train(loss, encoder)
    return lambda z, pairs: z[pairs].prod(0).sum(1)


def by_decoder(encoder, inputs, dim, geometry="squared"):
    """The full likelihood of the means."""
    decoder = lsm.Decoder(geometry=geometry, intercept=-5.0)
    train(lambda: -decoder.log_prob(encoder(*inputs)[0], inputs[2]), encoder, decoder)
    return decoder.logits


class Means(nn.Module):
    def __init__(self, encoder):
        super().__init__()
        self.encoder = encoder

    def forward(self, *inputs):
        return self.encoder(*inputs)[0]


def by_elbo(encoder, inputs, dim, means=True, **options):
    """The ELBO, with the encoder as the guide."""
    n, (source, target) = len(inputs[1]), inputs[2].numpy()
    ties = sparse.csr_array((np.ones(len(source)), (source, target)), (n, n))
    network = lsm.EgoNetwork.from_matrices(ties + ties.T)
    model = lsm.LatentSpaceModel(
        network, dim, encoder=Means(encoder) if means else encoder, features=inputs, **options
    ).float()
    train(lambda: -model.elbo(), model)
    return lsm.Decoder(geometry=model.geometry).logits


def score(method, dropout, dim, unseen, seed):
    training, testing, pairs, labels = split(unseen, seed)
    torch.manual_seed(seed)
    encoder = GCN(int(testing[0].max()) + 1, dim, dropout)
    logits = method(encoder, training, dim)
    with torch.no_grad():
        return roc_auc_score(labels, logits(encoder.eval()(*testing)[0], pairs))
