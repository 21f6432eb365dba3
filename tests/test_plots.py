from dataclasses import replace
from itertools import combinations

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import torchlsm as lsm
from tests.networks import random_network
from torchlsm import plots

AWKWARD = ("<b>x</b>", "=1+1", "$a_b$", r"$\bad{$", "محمد", "Иван", "+393331234567", "007")
SINGLE_PANEL = [
    name
    for name in plots.__all__
    if name not in ("goodness_of_fit", "compare_positions", "roc", "calibration")
    and name not in ("paths", "periods", "timeline")  # these need periods
    and not name.startswith("segment_")
]


def quick_fit(network, **options):
    return lsm.fit(network, preset="paper", restarts=1, **options)


@pytest.fixture(scope="module")
def fit():
    return quick_fit(replace(lsm.simulate(8, 60)[0], egos=AWKWARD))


@pytest.fixture(scope="module")
def directed():
    return quick_fit(random_network(directed=True), dim=3)


@pytest.fixture(scope="module")
def crowd():
    return quick_fit(lsm.simulate(150, 1500, alpha=-1)[0])


def rows_of(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def cells_of(ax):
    return ax.collections[0].get_array().filled(np.nan)


def test_ellipses_bound_each_egos_95_percent_region(fit, monkeypatch):
    roots = np.random.default_rng(0).normal(size=(8, 2, 2))
    covariances = roots @ roots.transpose(0, 2, 1)
    monkeypatch.setattr(fit, "position_covariances", lambda _: covariances)
    ax = plots.positions(fit)
    assert ax.get_aspect() == 1
    angles = np.arange(7)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    order = fit.network.labels.get_indexer(fit.key_players().index)
    for patch, centre, covariance in zip(
        ax.patches, fit.positions().values[order], covariances[order], strict=True
    ):
        edge = patch.get_patch_transform().transform(circle) - centre
        squared = (edge @ np.linalg.inv(covariance) * edge).sum(1)
        np.testing.assert_allclose(1 - np.exp(-squared / 2), 0.95, atol=1e-6)


def test_wide_ellipses_are_few_and_do_not_squeeze_the_map(crowd, monkeypatch):
    before = plots.positions(crowd)
    monkeypatch.setattr(
        crowd, "position_covariances", lambda _: np.tile(25 * np.eye(2), (150, 1, 1))
    )
    after = plots.positions(crowd)
    assert len(before.patches) > len(after.patches) == 8
    assert after.dataLim.width < 1.5 * before.dataLim.width


def test_the_map_takes_a_colour_a_size_and_whom_to_name(crowd):
    egos, least = crowd.network.egos, crowd.key_players().index[-1]
    colour = {ego: "$north$" if k % 2 else "south" for k, ego in enumerate(egos[1:])}
    ax = plots.positions(crowd, colour=colour, named=[least])
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    assert sorted(names) == ["$north$", "other or unknown", "south"]
    assert least in [text.get_text() for text in ax.texts]
    dots = [one for one in ax.collections if hasattr(one, "get_sizes")][-1]
    leader = crowd.positions().loc[crowd.key_players().index[0]]
    np.testing.assert_allclose(dots.get_offsets()[dots.get_sizes().argmax()], leader)
    assert len(np.unique(dots.get_facecolors(), axis=0)) >= 2


def test_labels_in_a_crowd_neither_collide_nor_leave_the_axes(crowd):
    ax = plots.positions(crowd)
    ax.figure.draw_without_rendering()
    boxes = [Text.get_window_extent(t) for t in ax.texts if t.get_text() in crowd.network.egos]
    assert len(boxes) == 40
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(ax.bbox.contains(*corner) for box in boxes for corner in box.corners())


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", ["positions", "link_probabilities"])
def test_labels_are_plain_text(fit, name):
    figure = getattr(plots, name)(fit).figure
    figure.draw_without_rendering()
    drawn = [text for text in figure.findobj(Text) if text.get_text() in AWKWARD]
    assert {text.get_text() for text in drawn} == set(AWKWARD)
    assert not any(text.get_parse_math() for text in drawn)


def test_link_probabilities_blank_only_the_upper_ties(fit):
    ax = plots.link_probabilities(fit)
    labels = rows_of(ax)
    order = fit.network.labels.get_indexer(labels)
    expected = fit.link_probabilities().loc[labels, labels].to_numpy().copy()
    is_tied = fit.network.Y.toarray()[np.ix_(order, order)] > 0
    assert is_tied.any()
    expected[np.triu(is_tied) | np.eye(8, dtype=bool)] = np.nan
    np.testing.assert_allclose(cells_of(ax), expected)


def test_directed_ties_run_from_row_to_column(directed):
    ax = plots.ego_ties(directed)
    order = directed.network.labels.get_indexer(rows_of(ax))
    block = directed.network.blocks["ego"]
    ties = block.counts.toarray() > 0
    expected = np.where(block.hidden.toarray(), np.nan, ties)[np.ix_(order, order)]
    np.testing.assert_array_equal(cells_of(ax), expected)
    assert [bar.get_width() for bar in ax.child_axes[0].patches] == list(ties.sum(1)[order])
    x, y = plots.link_probabilities(directed).lines[0].get_data()
    assert set(zip(order[y], order[x], strict=True)) == set(zip(*ties.nonzero(), strict=True))


def test_alter_figures_hold_every_tie(fit):
    ax = plots.alter_ties(fit)
    contacts = fit.network.contacts.toarray()[fit.network.labels.get_indexer(rows_of(ax))]
    assert sorted(ax.images[0].get_array().T.tolist()) == sorted(contacts.T.tolist())
    bars = plots.alter_degrees(fit).patches
    assert sum(bar.get_center()[0] * bar.get_height() for bar in bars) == pytest.approx(
        contacts.sum()
    )
    assert plots.alter_positions(fit).collections[0].get_array().sum() == contacts.shape[1]


@pytest.mark.parametrize("name", ["ego_ties", "alter_ties", "link_probabilities"])
def test_large_matrices_show_the_busiest_egos_and_say_so(crowd, name):
    ax, network = getattr(plots, name)(crowd), crowd.network
    degrees = network.Y.sum(axis=1) + network.X.sum(axis=1)
    shown = network.labels.get_indexer(rows_of(ax))
    assert degrees[shown].min() >= np.delete(degrees, shown).max()
    assert "40 egos with the most ties, of 150" in ax.texts[-1].get_text()
    assert all(image.get_array().shape[1] <= 350 for image in ax.images)


def test_goodness_of_fit_has_a_panel_for_each_statistic(directed):
    table = directed.goodness_of_fit(5)
    panels = plots.goodness_of_fit(directed, table).axes
    for ax, (name, rows) in zip(panels, table.groupby("statistic", sort=False), strict=True):
        assert ax.get_title("left").lower() == name
        assert sorted(ax.lines[0].get_ydata()) == sorted(rows["observed"])


def test_any_two_dimensions_can_be_shown(directed):
    ax = plots.positions(directed, dims=(3, 1))
    centres = [patch.center for patch in ax.patches]
    np.testing.assert_allclose(
        centres, directed.positions().loc[directed.key_players().index, ["z3", "z1"]]
    )
    with pytest.raises(lsm.InputError, match="from 1 to 3"):
        plots.positions(directed, dims=(1, 4))


def test_compared_maps_share_a_scale_that_holds_both(fit):
    moved = fit.align(fit.positions() + 5)
    left, right = plots.compare_positions({"here": fit, "there": moved}).axes
    assert (left.get_xlim(), left.get_ylim()) == (right.get_xlim(), right.get_ylim())
    assert all(left.viewLim.contains(*z) for f in (fit, moved) for z in f.positions().values)


@pytest.mark.parametrize(("n_egos", "n_alters", "dim"), [(5, 30, 1), (2, 0, 2), (1, 40, 2)])
def test_small_cases_draw_on_the_given_axes_and_change_no_setting(n_egos, n_alters, dim):
    fit = quick_fit(lsm.simulate(n_egos, n_alters)[0], dim=dim)
    settings, figure = dict.copy(matplotlib.rcParams), Figure()
    for name, ax in zip(SINGLE_PANEL, figure.subplots(len(SINGLE_PANEL)), strict=True):
        assert getattr(plots, name)(fit, ax=ax) is ax
        assert ax.get_title("left")
    figure.draw_without_rendering()
    assert dict.copy(matplotlib.rcParams) == settings
