"""New rows from the posterior predictive distribution."""

import numpy as np

from torchlsm.gap.state import State


def sample_rows(state: State, n_rows: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """The cells and the clusters, under one draw of π, β and s."""
    formulas, noise = state.formulas, state.noise.rate
    weights, presence_rates, column_rates, group, column, in_and = (
        tensor.cpu().numpy()
        for tensor in (
            state.clusters.weights.concentration,
            state.selection.rates.concentration,
            state.column_rates.concentration,
            formulas.group,
            formulas.column,
            formulas.in_and[:, 0],
        )
    )
    clusters = rng.choice(len(weights), n_rows, p=rng.dirichlet(weights))
    present = rng.binomial(1, rng.beta(*presence_rates.T)[clusters])
    if_present = np.where(in_and, 1 - noise, rng.beta(*column_rates.T))
    members = rng.binomial(1, np.where(present[:, group], if_present, noise))
    return members[:, column.argsort()], clusters
