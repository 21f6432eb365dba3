"""The steps that build a model's unknowns and blocks from a network and its parts."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import nn

from torchlsm.data.groups import AlterGroups
from torchlsm.data.network import EGO_BLOCK, EgoNetwork
from torchlsm.model.block import Block
from torchlsm.model.encoder import Encoding
from torchlsm.model.families import FAMILY_PRIOR_SCALE, Family
from torchlsm.model.geometries import Geometry
from torchlsm.model.latents import Effects, EncodedPositions, Latent, Positions
from torchlsm.model.layers import LAYER_WEIGHTS, InLayer, LayerSlopes, layer_tag, untagged
from torchlsm.model.options import ModelOptions
from torchlsm.model.pairs import Pairs
from torchlsm.model.priors import Gaussian, LogScale, Prior
from torchlsm.model.terms import AtEnds, Builder, Term, ego_degrees, slope_name
from torchlsm.model.walks import DRIFT, Drift, InPeriod, walk, walk_basis


def pairs_of(
    network: EgoNetwork, options: ModelOptions, families: list[Family], groups: AlterGroups | None
) -> Iterator[Pairs]:
    for period, layer, directed, blocks in network.every_slice:
        shared, tag = (families[layer], directed), layer_tag(layer, network.layers)
        twice = options.preset == "paper" and not directed
        for name, ties in blocks.items():
            place: dict[str, Any] = {"period": period, "layer": layer, "tag": tag}
            if network.periods:
                seen = network.windows.observed if name == EGO_BLOCK else network.windows.tapped
                place["observed"] = seen[period]
            if name == EGO_BLOCK:
                yield Pairs(name, ties, *shared, times=2.0 if twice else 1.0, **place)
            elif groups is not None:
                merged = ties.columns(groups.representative)
                yield Pairs(name, merged, *shared, weight=groups.size * 1.0, **place)
            elif network.alters:
                yield Pairs(name, ties, *shared, **place)


def add_positions(
    builder: Builder, options: ModelOptions, prior: Prior, encoder: Encoding | None
) -> None:
    by_period = ego_degrees(builder.blocks, len(builder.network.periods) or 1)
    of_alters = [pairs.column_degree for pairs in builder.blocks if not pairs.within]
    degrees = {"z": by_period.sum(0), "w": np.sum(of_alters or [np.zeros(0)], 0)}
    for name, degree in degrees.items():
        common, shared = (name, prior, degree, options.dim), options.variance == "shared"
        if encoder is None or name not in encoder.names:
            latent = Positions(*common, shared)
        else:
            own = encoder.gives_variances
            latent = EncodedPositions(encoder.forward, own, *common, shared and not own)
        builder.add_latent(latent, per_alter=name == "w")
    if builder.drifts:
        for part in walk(DRIFT, np.repeat(2.0 * by_period[..., None], options.dim, axis=-1), Drift):
            builder.add_latent(part)


def add_intercepts(builder: Builder, options: ModelOptions) -> list[str]:
    """Returns the names of their walks over the periods."""
    walks = []
    for name, blocks in builder.by("intercept").items():
        mean, variance = options.alpha_prior if blocks[0].within else options.beta_prior
        events = sum(pairs.events for pairs in blocks)
        builder.add_latent(Effects(name, Gaussian(float(mean), variance), events))
        builder.coefficients.add(name, [untagged(name, builder.network.layers)])
        builder.add_term(AtEnds(name, one=True), blocks)
        if len(blocks) > 1:
            walks.append(f"{name}_{DRIFT}")
            builder.add_walk(walks[-1], blocks, by_ego=False)
    if not builder.network.alters:
        builder.add_latent(Effects("beta", Gaussian(*options.beta_prior), 0.0))
    return walks


def add_unknowns_of_parts(
    builder: Builder, dim: int, families: list[Family], geometry: Geometry, prior: Prior
) -> None:
    network, by_layer = builder.network, ties_by_layer(builder)
    for layer, (family, n_ties) in enumerate(zip(families, by_layer, strict=True)):
        for name, start in family.parameters.items():
            own = Gaussian(float(start), FAMILY_PRIOR_SCALE**2)
            builder.add_latent(Latent(name + layer_tag(layer, network.layers), own, n_ties / 4))
    if len(by_layer) > 1:
        builder.add_latent(Latent(LAYER_WEIGHTS, LogScale(), by_layer))
    for name, (start, _) in geometry.unknowns.items():
        builder.add_latent(Latent(name, geometry.prior(name), by_layer.sum() / 4, start))
    for name, (means, sd) in prior.unknowns(dim).items():
        information = np.full(means.shape, len(network.labels) / math.prod(means.shape[:1]))
        builder.add_latent(Latent(name, Gaussian(means, sd**2), information))


def blocks_of(
    builder: Builder, families: list[Family], geometry: Geometry, slopes: LayerSlopes
) -> Iterator[Block]:
    terms: dict[Pairs, list[Term]] = {pairs: [] for pairs in builder.blocks}
    for pairs, term in builder.terms:
        terms[pairs].append(term)
    basis = walk_basis(len(builder.network.periods) or 1)
    for pairs, own in terms.items():
        family, views = families[pairs.layer], list[nn.Module]()
        if builder.drifts:
            views.append(InPeriod(basis[pairs.period]))
        if pairs.tag:
            names = {name: name + pairs.tag for name in family.parameters}
            views.append(InLayer(slopes, pairs.layer, slope_name(pairs), names))
        yield Block(pairs, family, geometry, own, views=views)


def ties_by_layer(builder: Builder) -> np.ndarray:
    blocks = builder.blocks
    return np.bincount([one.layer for one in blocks], [one.row.numel() for one in blocks])
