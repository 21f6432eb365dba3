"""The stated baseline: the paper's bound by dense broadcasting under autograd, with L-BFGS."""

import torch
import torch.nn.functional as F


def dense_fit(network, seed, dim=2):
    """One start from N(0, I) positions and Σ = I. Returns the ELBO and the ego positions."""
    y, x = (torch.tensor(ties.toarray() > 0).double() for ties in (network.Y, network.X))
    generator = torch.Generator().manual_seed(seed)
    z, w = (torch.randn(n, dim, generator=generator, dtype=torch.float64) for n in x.shape)
    raw_z, raw_w = torch.zeros(2, dim, dim, dtype=torch.float64).unbind()
    intercepts, log_variances = torch.zeros(2, 2, dtype=torch.float64).unbind()
    parameters = [p.requires_grad_() for p in (z, w, raw_z, raw_w, intercepts, log_variances)]
    identity, off_diagonal = torch.eye(dim).double(), 1 - torch.eye(len(y)).double()

    def covariance(raw):
        scale = raw.tril(-1) + raw.diagonal().exp().diag()
        return scale @ scale.T

    def pair_terms(ties, partners, spread, block):
        difference = z[:, None] - partners[None]
        precision = torch.linalg.inv(identity + 2 * spread)
        e = intercepts[block] - spread.trace() - difference.square().sum(-1)
        m = intercepts[block] + log_variances[block].exp() / 2 + precision.logdet() / 2
        return ties * e - F.softplus(m - ((difference @ precision) * difference).sum(-1))

    def kl(means, spread):
        return (means.square().sum() + len(means) * (spread.trace() - spread.logdet() - dim)) / 2

    def elbo():
        of_z, of_w, ratio = covariance(raw_z), covariance(raw_w), log_variances.exp() / 2
        total = (pair_terms(y, z, 2 * of_z, 0) * off_diagonal).sum()
        total = total + pair_terms(x, w, of_z + of_w, 1).sum() - kl(z, of_z) - kl(w, of_w)
        return total - (ratio + intercepts.square() / 2 - 1 - ratio.log()).sum() / 2

    optimiser = torch.optim.LBFGS(
        parameters,
        max_iter=1000,
        history_size=20,
        tolerance_change=1e-4,
        line_search_fn="strong_wolfe",
    )

    def closure():
        optimiser.zero_grad()
        loss = -elbo()
        loss.backward()
        return loss

    optimiser.step(closure)
    return elbo().item(), z.detach().numpy()
