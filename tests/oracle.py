"""The bound and the density by slow double loops, from the module's public values alone."""

import math

import torch
from scipy.integrate import quad
from torch.distributions import HalfNormal, MultivariateNormal, Normal, StudentT, kl_divergence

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


def pair_term(model, y, e, m, log_shape):
    y = torch.as_tensor(y).to(e)
    if model.family.name == "bernoulli":
        return y.sign() * e - torch.log1p(m.exp())
    if model.family.name == "poisson":
        return y * e - m.exp() - torch.lgamma(y + 1)
    shape = log_shape.exp()
    choices = torch.lgamma(y + shape) - torch.lgamma(shape) - torch.lgamma(y + 1)
    return choices + y * e + shape * shape.log() - (y + shape) * torch.log(shape + m.exp())


def expected_log_likelihood(model, z=None, z_covariance=None, other_terms=None):
    """``other_terms(block, i, j)`` gives the mean and variance that further terms add."""
    z = model.z.mean if z is None else z
    z_covariance = model.z.covariance if z_covariance is None else z_covariance
    kappa = 1 if model.network.directed or model.options.preset == "paper" else 0.5
    identity, total = torch.eye(z.shape[1]).to(z), 0
    log_shape = model.moments().get("log_shape")
    for block, i, j, y in observed_pairs(model.network):
        if block == "ego":
            d, s = z[i] - z[j], 2 * z_covariance
        else:
            d, s = z[i] - model.w.mean[j], z_covariance + model.w.covariance
        if f"log_slope_in_{block}" in model.latents:
            slope = model.latents[f"log_slope_in_{block}"].mean.exp()
            d, s = slope.sqrt() * d, slope * s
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
        total = total + (kappa if block == "ego" else 1) * pair_term(model, y, e, m, log_shape)
    return total


def gaussian_prior(model, name, values):
    """The mean and standard deviation that the manual gives."""
    options = model.options
    if f"{name}_log_scale" in values:
        return 0.0, values[f"{name}_log_scale"].exp()
    if name in INTERCEPTS.values():
        mean, variance = options.alpha_prior if name == "alpha" else options.beta_prior
        return mean, variance**0.5
    if name.startswith("covariate"):
        return 0.0, 2**0.5
    return {
        "z": (0.0, options.scale),
        "w": (0.0, options.scale),
        "log_shape": (0.0, 3.0),
        "mixture_centres": (0.0, 2.0),
        "mixture_log_spreads": (math.log(0.6), 0.4),
        "mixture_logits": (0.0, 1.0),
    }[name]


def log_prior(model, name, values):
    value, prior = values[name], type(model.prior).__name__
    if name.endswith("_log_scale"):
        return HalfNormal(value.new_ones(())).log_prob(value.exp()) + value
    if name == "log_tail":
        below = Normal(0 * value - 0.3, 0.15).cdf(value)
        return Normal(0 * value - 0.3, 2.3).log_prob(value) + (2 * below).log()
    if name.startswith("log_slope"):
        slab = (value - (4 * value).exp() / 4).exp() / quad(lambda s: math.exp(-(s**4) / 4), 0, 9)[
            0
        ]
        return (slab / 2 + Normal(0 * value, 0.1).log_prob(value).exp() / 2).log()
    if name in ("z", "w") and prior == "Student":
        return StudentT(value.new_tensor(4.0)).log_prob(value).sum()
    if name in ("z", "w") and prior == "Mixture":
        spreads, shares = values["mixture_log_spreads"].exp(), values["mixture_logits"].softmax(0)
        parts = Normal(values["mixture_centres"], spreads[:, None])
        return sum((shares * parts.log_prob(point).sum(1).exp()).sum().log() for point in value)
    mean, sd = gaussian_prior(model, name, values)
    return Normal(0 * value + mean, sd).log_prob(value).sum()


def closeness(model, u, v, values):
    squared = (u - v) @ (u - v)
    tail = values.get("log_tail", squared).exp()
    return {
        "Squared": lambda: -squared,
        "Distance": lambda: -squared.sqrt(),
        "HeavyTailed": lambda: -tail * (1 + squared / tail).log(),
        "Dot": lambda: u @ v,
        "Manhattan": lambda: -model.geometry.weight.exp() * (u - v).abs().sum(),
    }[type(model.geometry).__name__]()


def log_joint(model, values, other_terms=None):
    """Without selection. ``other_terms(block, i, j)`` first gives what further terms add."""
    total = sum(log_prior(model, name, values) for name in values)
    for block, i, j, y in observed_pairs(model.network):
        eta = closeness(model, values["z"][i], values["z" if block == "ego" else "w"][j], values)
        eta = eta * values.get(f"log_slope_in_{block}", 0 * eta).exp() + values[INTERCEPTS[block]]
        eta = eta + sum(values[name][k] for name, k in activity_effects(model, block, i, j))
        eta = eta + (other_terms(block, i, j)[0] if other_terms else 0)
        twice = block == "ego" and not model.network.directed
        total = total + pair_term(model, y, eta, eta, values.get("log_shape")) / (1 + twice)
    return total


def elbo(model, other_terms=None):
    total, values = expected_log_likelihood(model, other_terms=other_terms), model.moments()
    for name, latent in model.latents.items():
        if name not in model.factors:
            total = total + log_prior(model, name, values)
            continue
        mean, scale = (latent.mean.new_zeros(()) + x for x in gaussian_prior(model, name, values))
        if name in ("z", "w"):
            identity = torch.eye(model.options.dim).to(scale)
            prior = MultivariateNormal(0 * identity[0], scale**2 * identity)
            for point in latent.mean:
                total = total - kl_divergence(MultivariateNormal(point, latent.covariance), prior)
        else:
            q = Normal(latent.mean, latent.variance.sqrt())
            total = total - kl_divergence(q, Normal(mean, scale)).sum()
    return total
