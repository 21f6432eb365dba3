"""The generative story as a Pyro model, and the variational factors as its guide.

Both broadcast over leading axes, so ``Trace_ELBO`` can vectorise its particles, with
``max_plate_nesting=2``. The names are those of the manual.
"""

import pyro
import torch
from pyro import distributions as dist
from torch import Tensor

from torchlsm.gap.factors import Dirichlet
from torchlsm.gap.state import State


def model(state: State) -> None:
    problem, formulas, noise = state.problem, state.formulas, state.noise.rate
    priors, cells = problem.priors, _each_row(state, problem.cells)
    plate = _plates(state)
    alpha = torch.full_like(state.clusters.sizes, priors.cluster_concentration)
    pi = pyro.sample("pi", dist.Dirichlet(alpha))
    a = cells.new_full((problem.n_columns,), problem.group_concentration)
    kappa = pyro.sample("kappa", dist.Dirichlet(a))
    with plate["members"]:
        pyro.sample("l", dist.Categorical(kappa), obs=formulas.group)
    with plate["groups"]:
        iota, rho = cells.new_tensor([priors.and_probability, priors.gap_probability])
        pyro.sample("f", dist.Bernoulli(iota), obs=formulas.is_and.to(cells.dtype))
        y = pyro.sample("y", dist.Bernoulli(rho))
        gamma = pyro.sample("gamma", _beta(problem.top_share))
        with plate["clusters"]:
            t = pyro.sample("t", dist.Bernoulli(gamma))
            mode = torch.where(y == 1, 1 - t, 2).long()
            beta = pyro.sample("beta", _beta(Dirichlet(problem.modes.concentration[mode])))
    with plate["members"]:
        s = pyro.sample("s", _beta(problem.column_rate).mask(~formulas.in_and[:, 0]))
    with plate["rows"]:
        z = pyro.sample("z", dist.Categorical(pi))
        with plate["groups"]:
            i = pyro.sample("i", dist.Bernoulli(beta.take_along_dim(z, -2)))
        with plate["members"]:
            if_present = torch.where(formulas.in_and[:, 0], 1 - noise, s)
            rate = torch.where(i[..., formulas.group] == 1, if_present, noise)
            pyro.sample("w", dist.Bernoulli(rate), obs=cells[:, formulas.column])


def guide(state: State) -> None:
    selection, plate = state.selection, _plates(state)
    pyro.sample("pi", dist.Dirichlet(state.clusters.weights.concentration))
    pyro.sample("kappa", dist.Dirichlet(state.group_weights().concentration))
    with plate["groups"]:
        pyro.sample("y", dist.Bernoulli(selection.gap[:, 0]))
        pyro.sample("gamma", _beta(selection.top_share))
        with plate["clusters"]:
            pyro.sample("t", dist.Bernoulli(selection.top.T))
            pyro.sample("beta", _beta(Dirichlet(selection.rates.concentration.transpose(0, 1))))
    with plate["members"]:
        pyro.sample("s", _beta(state.column_rates).mask(~state.formulas.in_and[:, 0]))
    with plate["rows"]:
        pyro.sample("z", dist.Categorical(_each_row(state, state.clusters.membership)[:, None]))
        with plate["groups"]:
            pyro.sample("i", dist.Bernoulli(_each_row(state, state.presence)))


def _plates(state: State) -> dict[str, pyro.plate]:
    sizes = {
        "rows": (int(state.problem.n_rows), -2),
        "clusters": (len(state.clusters.sizes), -2),
        "groups": (len(state.formulas), -1),
        "members": (state.problem.n_columns, -1),
    }
    device = str(state.presence.device)
    return {name: pyro.plate(name, n, dim=dim, device=device) for name, (n, dim) in sizes.items()}


def _each_row(state: State, by_distinct_row: Tensor) -> Tensor:
    return by_distinct_row.T.repeat_interleave(state.problem.repeats.long(), dim=0)


def _beta(factor: Dirichlet) -> dist.Beta:
    on, off = factor.concentration.unbind(-1)
    return dist.Beta(on, off)
