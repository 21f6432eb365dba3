"""The segments command and its figures."""

import numpy as np
import pandas as pd
import pytest

import torchlsm as lsm
from tests.test_gap import as_network, quick, two_kinds
from torchlsm.cli.segmenting import OUTPUT_NAMES, segment_files
from torchlsm.plots.canvas import as_png
from torchlsm.plots.segments import segment_positions, segment_rules
from torchlsm.report.folder import PSEUDONYMISED, updating

FILES = set(OUTPUT_NAMES) - {PSEUDONYMISED}
QUICK = {"clusters": 2, "restarts": 1}
TABLE, KIND = two_kinds(90)
KEPT = TABLE.sum(axis=1) >= 2


def latent_fit(dim=2):
    return lsm.fit(as_network(TABLE).filter_alters(1), dim, preset="paper", restarts=1)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    TABLE.rename_axis("name").assign(age=30).to_csv(folder / "table.csv")
    TABLE.to_csv(folder / "unlabelled.csv", index=False)
    calls = TABLE.rename_axis(index="caller", columns="callee").stack()
    calls[calls == 1].index.to_frame().to_csv(folder / "calls.csv", index=False)
    pd.Series(TABLE.columns, name="ego").to_csv(folder / "egos.csv", index=False)
    latent_fit().save(folder / "fit.lsm")
    return folder


def written(out):
    return {path.name for path in (out / "segments").glob("[!.]*")}


def test_a_table(files, tmp_path):
    text = segment_files([files / "table.csv"], tmp_path, {"ignore": ["age"], "restarts": 1})
    assert "90 rows in 2 clusters, chosen by ELBO" in text
    assert written(tmp_path) == FILES - {"map.png"}
    rows = pd.read_csv(tmp_path / "segments/rows.csv", index_col="label")
    assert rows["cluster"].to_dict() == dict(zip(TABLE.index, KIND, strict=True))
    presence = pd.read_csv(tmp_path / "segments/presence.csv", index_col="cluster")
    assert presence.loc[1, "E5 and E6 and $x^$"] > 0.9


def test_a_call_log_takes_its_egos_from_the_fit_and_leaves_other_outputs_alone(files, tmp_path):
    def write_report(text):
        with updating(tmp_path, ["report.html"]) as scratch:
            (scratch / "report.html").write_text(text)

    write_report("first")
    text = segment_files([files / "calls.csv"], tmp_path, QUICK | {"fit": files / "fit.lsm"})
    assert f"{KEPT.sum()} alters in 2 clusters" in text
    assert "fewer than 2 egos; --min-degree sets the limit" in text
    assert written(tmp_path) == FILES
    assert (tmp_path / "report.html").read_text() == "first"
    write_report("second")
    again = segment_files([files / "calls.csv"], tmp_path, QUICK | {"egos": files / "egos.csv"})
    assert again.splitlines()[-8:] == text.splitlines()[-8:]
    assert written(tmp_path) == FILES - {"map.png"}


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("table.csv", {}, "Row 'a0', column 'age' holds '30'"),
        ("table.csv", {"ignore": ["height"]}, "no column 'height'"),
        ("table.csv", {"source": "name"}, "leave out the source option"),
        ("table.csv", {"clusters": 0}, "--clusters"),
        ("unlabelled.csv", {}, "column of labels"),
        ("calls.csv", {}, "give --egos or --fit"),
        ("calls.csv", {"ego_column": "callee", "ignore": ["E1"]}, "--exclude"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(name, flags, message, files, tmp_path):
    with pytest.raises(lsm.InputError, match=message):
        segment_files([files / name], tmp_path / "out", flags)
    assert not (tmp_path / "out").exists()


def test_the_heat_map_shows_the_presence_of_each_rule_as_plain_text():
    model = quick().fit(TABLE.iloc[:, ::-1])
    ax = segment_rules(model)
    as_png(ax.figure)  # $x^$ is not valid mathtext
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert labels == ["$x^$ and E6 and E5", "E4 or E3 or E2 or E1", "coin"]
    np.testing.assert_array_equal(ax.images[0].get_array(), model.describe().presence[[1, 2, 0]].T)


@pytest.mark.parametrize("dim", [1, 3])
def test_the_map_colours_each_alter_by_its_label(dim):
    fit, model = latent_fit(dim), quick(min_degree=2).fit(TABLE[::-1])
    drawn = {
        dots.get_label(): dots.get_offsets()
        for dots in segment_positions(model, fit).axes.collections
    }
    expected = fit.alter_positions().loc[TABLE.index[KIND == 1], "z1"]
    np.testing.assert_array_equal(drawn["Cluster 1 (30)"][:, 0], expected)
    assert f"No cluster ({len(fit.network.alters) - KEPT.sum()})" in drawn
    with pytest.raises(lsm.InputError, match="No row is an alter of the fit"):
        segment_positions(quick().fit(TABLE.to_numpy()), fit)
