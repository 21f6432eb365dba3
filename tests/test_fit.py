import random

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial import procrustes
from scipy.special import expit

import torchlsm as lsm
from tests.networks import karate_model, random_network


@pytest.fixture(scope="module")
def simulated():
    return lsm.simulate(20, 1000, min_degree=2)


@pytest.fixture(scope="module")
def paper(simulated):
    return lsm.fit(simulated[0], preset="paper")


def test_it_recovers_the_simulated_map(simulated, paper):
    assert paper.converged
    network, truth = simulated
    from_truth = lsm.LatentSpaceModel(network, preset="paper")
    from_truth.z.assign_(truth.positions, 0.01 * np.eye(2))
    from_truth.w.assign_(truth.alter_positions, 0.1 * np.eye(2))
    for _ in range(60):
        from_truth.em_step()
    assert procrustes(from_truth.z.mean.detach().numpy(), paper.positions())[2] < 1e-3
    assert procrustes(truth.positions, paper.positions())[2] < 0.15
    assert list(paper.positions().index) == list(simulated[0].egos)
    assert list(paper.alter_positions().index) == list(simulated[0].alters)


def test_the_trace_rises_to_the_elbo_of_the_model(paper):
    assert (np.diff(paper.trace) >= 0).all()
    assert paper.elbo == pytest.approx(paper.model.elbo().item(), abs=1e-8)
    assert paper.elbo >= paper.restarts()["elbo"].max() - 0.01


def test_it_matches_or_beats_lvm4net_on_the_karate_club():
    assert lsm.fit(karate_model().network, preset="paper").elbo >= -400.76996


def test_the_papers_probabilities_are_plug_in_values(paper):
    z, w = paper.positions(), paper.alter_positions()
    alpha, beta = paper.coefficients()["mean"]
    expected = expit(alpha - ((z.to_numpy()[:, None] - z.to_numpy()) ** 2).sum(-1))
    np.fill_diagonal(expected, 0)
    np.testing.assert_allclose(paper.link_probabilities(), expected)
    to_alter = expit(beta - ((z.loc["E02"] - w.iloc[3]) ** 2).sum())
    pairs = [(w.index[3], "E02"), ("E03", "E01")]
    np.testing.assert_allclose(paper.link_probabilities(pairs), [to_alter, expected[2, 0]])


def test_the_orientation_does_not_depend_on_the_seed(simulated, paper):
    other = lsm.fit(simulated[0], preset="paper", seed=5)
    np.testing.assert_allclose(other.positions(), paper.positions(), atol=2e-3)
    np.testing.assert_allclose(
        other.position_covariances(), paper.position_covariances(), atol=1e-4
    )


def test_a_fit_is_repeatable_and_leaves_global_state_alone():
    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    before = states()
    first, second = (lsm.fit(random_network(), restarts=2) for _ in range(2))
    pd.testing.assert_frame_equal(first.positions(), second.positions(), check_exact=True)
    assert states() == before


def test_aligning_turns_the_ellipses_with_the_means(paper):
    turn = np.array([[0.6, 0.8], [0.8, -0.6]])
    target = (paper.positions() @ turn + [1, 2]).iloc[::-1]
    aligned = paper.align(target)
    np.testing.assert_allclose(aligned.positions(), target.iloc[::-1], atol=1e-10)
    np.testing.assert_allclose(aligned.alter_positions(), paper.alter_positions() @ turn + [1, 2])
    np.testing.assert_allclose(
        aligned.position_covariances(), turn.T @ paper.position_covariances() @ turn
    )
    assert paper.frame is None


def test_it_says_when_it_did_not_converge(simulated):
    with pytest.warns(RuntimeWarning, match="did not converge"):
        result = lsm.fit(simulated[0], preset="paper", max_iterations=3)
    assert not result.converged
    assert "did not converge" in result.summary()


def test_it_says_when_restarts_disagree(paper):
    noise = lsm.EgoNetwork.from_networkx(nx.gnp_random_graph(30, 0.2, seed=1))
    assert "restarts disagree" in lsm.fit(noise, preset="paper").summary()
    assert not paper.warnings


def test_progress_shows_only_on_a_terminal_or_on_request(capsys):
    lsm.fit(random_network(), preset="paper")
    assert not capsys.readouterr().err
    lsm.fit(random_network(), preset="paper", progress=True)
    assert "Searching" in capsys.readouterr().err


def test_separate_components_are_kept_and_named():
    graph = nx.disjoint_union_all([nx.cycle_graph(3), nx.cycle_graph(3), nx.empty_graph(1)])
    result = lsm.fit(lsm.EgoNetwork.from_networkx(graph), restarts=2)
    assert len(result.positions()) == 7
    assert "3 components" in result.summary()
    assert "Outside the largest: '3', '4', '5', '6'" in result.summary()


AWKWARD = {
    "dense": (lambda: lsm.EgoNetwork.from_networkx(nx.gnp_random_graph(120, 0.5, seed=0)), 3),
    "complete": (lambda: lsm.EgoNetwork.from_networkx(nx.complete_graph(8)), 2),
    "empty": (lambda: lsm.EgoNetwork.from_networkx(nx.empty_graph(8)), 2),
    "star": (lambda: lsm.EgoNetwork.from_networkx(nx.star_graph(8)), 2),
    "six dimensions": (lambda: random_network(10, 12, hidden=0), 6),
    "one dimension": (lambda: random_network(hidden=0), 1),
    "no ego ties or shared alters": (
        lambda: lsm.EgoNetwork.from_matrices(np.zeros((4, 4)), np.repeat(np.eye(4), 5, axis=1)),
        2,
    ),
    "one ego": (lambda: lsm.EgoNetwork.from_matrices(np.zeros((1, 1)), np.ones((1, 5))), 2),
    "two egos": (lambda: lsm.EgoNetwork.from_matrices(1 - np.eye(2)), 3),
}


@pytest.mark.parametrize("preset", [None, "paper"])
@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_networks_get_a_finite_fit(case, preset):
    build, dim = AWKWARD[case]
    result = lsm.fit(build(), dim, preset=preset, restarts=2)
    for table in (
        result.positions(),
        result.alter_positions(),
        result.coefficients(),
        result.link_probabilities(),
    ):
        assert np.isfinite(table.to_numpy()).all()
    assert np.linalg.eigvalsh(result.position_covariances()).min() > 0
    assert "ELBO" in result.summary()
    assert result.clusters()["probability"].between(0, 1).all()


@pytest.mark.usefixtures("shipped_sampling")
def test_a_network_without_ties_converges():
    assert lsm.fit(lsm.EgoNetwork.from_networkx(nx.empty_graph(8))).converged
