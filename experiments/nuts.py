"""Effective draws per CPU second, beside NumPyro's NUTS on the default model without alters.

It needs `pip install numpyro`. Both times are of the whole call, compilation included.
"""

import time
import warnings

import arviz
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import torchlsm as lsm
from experiments.convergence import NETWORKS, distance_draws
from experiments.datasets import peer_case


def model(n, first, second, tie):
    """Non-centred, as NumPyro's manual advises."""
    alpha = numpyro.sample("alpha", dist.Normal(0, 2**0.5))
    sigma = numpyro.sample("sigma", dist.LogNormal(0, 0.75))
    z = numpyro.deterministic("z", sigma * numpyro.sample("u", dist.Normal().expand([n, 2])))
    tau = numpyro.sample("tau", dist.HalfNormal())
    activity = tau * numpyro.sample("activity", dist.Normal().expand([n]))
    log_tail = numpyro.sample("log_tail", dist.Normal(-0.3, 2.3))
    numpyro.factor("skew", jax.scipy.special.log_ndtr((log_tail + 0.3) / 0.15))
    tail, squared = jnp.exp(log_tail), jnp.square(z[first] - z[second]).sum(-1)
    eta = alpha + activity[first] + activity[second] - tail * jnp.log1p(squared / tail)
    numpyro.sample("ties", dist.Bernoulli(logits=eta), obs=tie)


def by_numpyro(network):
    first, second = np.triu_indices(len(network.egos), 1)
    kernel = numpyro.infer.NUTS(model)
    run = numpyro.infer.MCMC(
        kernel, num_warmup=250, num_samples=400, num_chains=2, progress_bar=False
    )
    run.run(jax.random.key(0), len(network.egos), first, second, network.Y[first, second] > 0)
    draws = run.get_samples(group_by_chain=True)
    return np.asarray(draws["alpha"]), np.asarray(draws["z"])


def by_torchlsm(network):
    draws = lsm.fit(network).to_arviz().posterior
    return draws["alpha"].values, draws["z"].values


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name, network in (
        ("sim300", peer_case("sim300")[0]),
        ("football", NETWORKS["football"]()[0]),
    ):
        for sampler in (by_torchlsm, by_numpyro):
            start = time.process_time()
            alpha, z = sampler(network)
            seconds, distances = time.process_time() - start, distance_draws(z)
            ess = float(arviz.ess(alpha)), float(arviz.ess(distances)["x"].quantile(0.1))
            print(
                f"{name}, {sampler.__name__}: {seconds:.1f} s; α {alpha.mean():.3f} ± "
                f"{alpha.std():.3f}; ESS {ess[0]:.0f} for α and {ess[1]:.0f} for distances, whose "
                f"R-hat is {float(arviz.rhat(distances)['x'].quantile(0.95)):.2f}; "
                f"{min(ess) / seconds:.2f} a second",
                flush=True,
            )
