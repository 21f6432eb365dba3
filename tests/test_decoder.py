import itertools

import pytest
import torch
from torch.testing import assert_close

import torchlsm as lsm
from tests.own_parts import Manhattan

N = 9
GENERATOR = torch.Generator().manual_seed(0)
Z = torch.randn(N, 3, generator=GENERATOR, dtype=torch.float64)
ACTIVITY = torch.randn(N, 2, generator=GENERATOR, dtype=torch.float64)
COUNTS = torch.poisson(torch.full((N, N), 0.5), GENERATOR).fill_diagonal_(0).double()


def by_pairs(decoder, z, counts, pairs, activity=None):
    """From `logits`, one pair at a time."""
    index = torch.tensor(list(pairs)).T
    eta, y = decoder.logits(z, index, activity), counts[tuple(index)]
    if decoder.family.binary:
        return torch.distributions.Bernoulli(logits=eta).log_prob(y.sign()).sum()
    if not decoder.family.parameters:
        return torch.distributions.Poisson(eta.exp()).log_prob(y).sum()
    log_shape = decoder.unknowns["log_shape"].to(z)
    return (
        torch.distributions.NegativeBinomial(log_shape.exp(), logits=eta - log_shape)
        .log_prob(y)
        .sum()
    )


def test_logits_follow_the_formula():
    decoder, index = lsm.Decoder(directed=True, intercept=0.5), torch.tensor([[0, 3], [2, 3]])
    expected = (
        0.5
        + ACTIVITY[index[0], 0]
        + ACTIVITY[index[1], 1]
        - (Z[index[0]] - Z[index[1]]).square().sum(1)
    )
    assert_close(decoder.logits(Z, index, ACTIVITY), expected)
    assert_close(decoder(Z, index), decoder.logits(Z, index).sigmoid())
    assert_close(lsm.Decoder(geometry="dot")(Z, index, sigmoid=False), (Z @ Z.T)[tuple(index)])


@pytest.mark.parametrize("geometry", ["squared", "distance", "heavy_tailed", "dot", Manhattan()])
@pytest.mark.parametrize("family", ["bernoulli", "poisson", "negative_binomial"])
@pytest.mark.parametrize("directed", [False, True])
def test_log_prob_sums_every_pair_once(geometry, family, directed, device):
    decoder = lsm.Decoder(family, geometry, directed, intercept=0.3).double().to(device)
    counts = (COUNTS if directed else COUNTS.triu()).to(device)
    z, activity = (
        x.to(device, copy=True).requires_grad_() for x in (Z, ACTIVITY[:, : 1 + directed])
    )
    index = counts.nonzero().T
    fast = decoder.log_prob(z, index, activity, edge_weight=counts[tuple(index)])
    pairs = (itertools.permutations if directed else itertools.combinations)(range(N), 2)
    slow = by_pairs(decoder, z, counts, pairs, activity)
    assert_close(fast, slow)
    leaves = [z, activity, *decoder.parameters()]
    assert_close(*(torch.autograd.grad(one, leaves) for one in (fast, slow)))


def test_an_undirected_tie_may_be_listed_in_any_way():
    decoder, index = lsm.Decoder("poisson"), COUNTS.triu().nonzero().T
    loops = torch.arange(N).expand(2, -1)
    for other in (index.flip(0), torch.cat([index, index.flip(0), loops], 1).int()):
        assert_close(decoder.log_prob(Z, other), decoder.log_prob(Z, index))


def test_graphs_in_a_batch_and_hidden_pairs():
    decoder, batch = lsm.Decoder(), torch.tensor([0, 0, 0, 1, 1, 0, 3, 1, 1])
    counts = COUNTS.triu() * (batch[:, None] == batch)
    pairs = [(i, j) for i, j in itertools.combinations(range(N), 2) if batch[i] == batch[j]]
    hidden = torch.tensor(pairs[:3]).T.flip(0)
    fast = decoder.log_prob(Z, counts.nonzero().T, batch=batch, hidden=hidden)
    assert_close(fast, by_pairs(decoder, Z, counts, pairs[3:]))


def test_edges_changed_in_place_are_noticed():
    decoder, index = lsm.Decoder(), torch.tensor([[0, 1], [2, 3]])
    decoder.log_prob(Z, index)
    index[1, 0] = 5
    assert decoder.log_prob(Z, index) == lsm.Decoder().log_prob(Z, index)


def test_float32_far_from_the_origin_and_under_autocast():
    decoder, index = lsm.Decoder(), COUNTS.nonzero().T
    with torch.autocast("cpu", torch.bfloat16):
        far = decoder.log_prob((Z + 300).float(), index)
    assert_close(far, decoder.log_prob(Z, index).float(), rtol=1e-4, atol=0)


def test_training_on_minibatches_of_nodes_recovers_the_map():
    network, truth = lsm.simulate(150, 0, alpha=1.0)
    ties, true = torch.tensor(network.Y.toarray()), torch.tensor(truth.positions.to_numpy()).float()
    torch.manual_seed(0)
    encoder, decoder = torch.nn.Linear(2, 2), lsm.Decoder()
    optimiser = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], 0.03)
    for _ in range(200):
        nodes = torch.randperm(150)[:60]
        optimiser.zero_grad()
        (-decoder.log_prob(encoder(true[nodes]), ties[nodes][:, nodes].nonzero().T)).backward()
        optimiser.step()
    assert decoder.intercept.item() == pytest.approx(1, abs=0.2)
    assert_close(torch.pdist(encoder(true)), torch.pdist(true), rtol=0.1, atol=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"edge_index": torch.tensor([[0], [N]])}, "renumber its nodes"),
        ({"edge_index": torch.zeros(3, 2).long()}, r"shape \(2, E\)"),
        ({"activity": ACTIVITY}, "activity has shape"),
        ({"edge_weight": torch.tensor([0.5])}, "whole number"),
        ({"batch": torch.arange(N)}, "no edge may join two"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(lsm.InputError, match=message):
        lsm.Decoder().log_prob(Z, **{"edge_index": torch.tensor([[0], [1]])} | arguments)
