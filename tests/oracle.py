"""The bound by a slow double loop, from the network and the module's public values alone."""

import torch
from torch.distributions import HalfNormal, MultivariateNormal, Normal, kl_divergence

INTERCEPTS = {"ego": "alpha", "alter": "beta", "outgoing": "beta", "incoming": "beta_in"}


def observed_pairs(network):
    """(block, ego, partner, count); undirected ego pairs come in both orders."""
    for name, ties in network.blocks.items():
        counts, hidden = ties.counts.toarray(), ties.hidden.toarray()
        for i in range(counts.shape[0]):
            for j in range(counts.shape[1]):
                if not hidden[i, j] and (name != "ego" or i != j):
                    yield name, i, j, float(counts[i, j])


def activity_effects(model, block, i, j):
    """(factor, index) of each activity effect in one pair's predictor."""
    if not any(type(term).__name__ == "Activity" for term in model.terms):
        return []
    if block != "ego":
        return [(f"activity_in_{block}", i), ("alter_activity", j)]
    if model.network.directed:
        return [("sender_activity", i), ("receiver_activity", j)]
    return [("activity_in_ego", i), ("activity_in_ego", j)]


def pair_term(model, y, e, m):
    y = torch.as_tensor(y).to(e)
    if model.family.name == "bernoulli":
        return y.sign() * e - torch.log1p(m.exp())
    if model.family.name == "poisson":
        return y * e - m.exp() - torch.lgamma(y + 1)
    shape = model.family_parameters["log_shape"].exp()
    choices = torch.lgamma(y + shape) - torch.lgamma(shape) - torch.lgamma(y + 1)
    return choices + y * e + shape * shape.log() - (y + shape) * torch.log(shape + m.exp())


def expected_log_likelihood(model, z=None, z_covariance=None, other_terms=None):
    """``other_terms(block, i, j)`` gives the mean and variance that further terms add."""
    z = model.z.mean if z is None else z
    z_covariance = model.z.covariance if z_covariance is None else z_covariance
    kappa = 1 if model.network.directed or model.options.preset == "paper" else 0.5
    identity, total = torch.eye(z.shape[1]).to(z), 0
    for block, i, j, y in observed_pairs(model.network):
        if block == "ego":
            d, s = z[i] - z[j], 2 * z_covariance
        else:
            d, s = z[i] - model.w.mean[j], z_covariance + model.w.covariance
        intercept = model.factors[INTERCEPTS[block]]
        mean, variance = intercept.mean, intercept.variance
        for name, index in activity_effects(model, block, i, j):
            mean = mean + model.factors[name].mean[index]
            variance = variance + model.factors[name].variance[index]
        if other_terms:
            more_mean, more_variance = other_terms(block, i, j)
            mean, variance = mean + more_mean, variance + more_variance
        p = torch.linalg.inv(identity + 2 * s)
        e = mean - s.trace() - d @ d
        m = mean + variance / 2 + p.logdet() / 2 - d @ p @ d
        total = total + (kappa if block == "ego" else 1) * pair_term(model, y, e, m)
    return total


def elbo(model, other_terms=None):
    total = expected_log_likelihood(model, other_terms=other_terms)
    for name, factor in model.factors.items():
        scale = factor.mean.new_tensor(factor.prior_variance**0.5)
        if factor.log_prior_scale is not None:
            scale = factor.log_prior_scale.exp()
            hyperprior = HalfNormal(scale.new_ones(()))
            total = total + hyperprior.log_prob(scale) + scale.log()
        if name in ("z", "w"):
            identity = torch.eye(model.options.dim).to(scale)
            prior = MultivariateNormal(0 * identity[0], scale**2 * identity)
            for mean in factor.mean:
                total = total - kl_divergence(MultivariateNormal(mean, factor.covariance), prior)
        else:
            q = Normal(factor.mean, factor.variance.sqrt())
            total = total - kl_divergence(q, Normal(0 * scale + factor.prior_mean, scale)).sum()
    for value in model.family_parameters.values():
        total = total + Normal(value.new_zeros(()), 3.0).log_prob(value)
    return total
