"""Intervals for large networks, in time linear in the ties.

Each tie is a spring between two nodes. A node is pinned down by its springs only as far as the
nodes at their other ends are pinned by theirs: Gaussian belief propagation on the graph of ties.
"""

import torch

from torchlsm.model.joint import LOG_PRIOR_SCALE, JointModel
from torchlsm.model.tensors import Values, at_ends, means
from torchlsm.model.terms import slope_name

_ROUNDS = 6


@torch.no_grad()
def with_spring_variances(model: JointModel, belief: Values) -> Values:
    """``belief`` with one variance (n, 1) for each position, the same along every axis."""
    n_egos, values, ends, stiffness = len(model.network.egos), means(belief), [], []
    for block in model.blocks:
        pairs, eta = block.pairs, block.predictor(values)
        # A tie that was certain anyway tells little; counts tell more, unless overdispersed.
        if model.family.binary:
            at_ties = eta(pairs.row, pairs.column)
            strength = 1 - model.family.cumulant_derivative(at_ties, **eta.parameters)
        else:
            strength = torch.ones_like(pairs.count) if model.family.tie_cumulant else pairs.count
        if "log_tail" in values:  # a long tie pulls less
            gaps = torch.sub(*at_ends(eta.rows, pairs.row, eta.columns, pairs.column))
            strength = strength / (1 + gaps.square().sum(0) / eta.values["log_tail"].exp())
        slope = values.get(slope_name(pairs), strength.new_zeros(())).exp()
        stiffness.append((2 * pairs.times * slope * strength[0]).float())
        ends.append(torch.cat([pairs.row, pairs.column + (0 if pairs.within else n_egos)]))
    receiver, slack = torch.cat(ends, 1), 1 / torch.cat(stiffness)
    messages = (1 / slack).expand(2, -1)
    for _ in range(_ROUNDS):
        total = slack.new_zeros(len(model.network.labels))
        total.index_add_(0, receiver.flatten(), messages.flatten())
        # The prior is left out of what a node passes on: a node with one tie anchors nobody.
        others = (total[receiver] - messages).clamp_(min=0)
        messages = others.reciprocal_().add_(slack).reciprocal_().flip(0)
    scale = values[LOG_PRIOR_SCALE].exp() if model.learns_scale else model.prior_scale
    variance = 1 / (total.to(values["z"]) + scale**-2)[:, None]
    parts = zip("zw", variance.tensor_split([n_egos]), strict=True)
    kept = {name: value for name, value in belief.items() if not name.endswith(".covariance")}
    return kept | {f"{name}.variance": part for name, part in parts if name in belief}
