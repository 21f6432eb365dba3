import errno
import inspect
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

import torchlsm as lsm
from experiments import paper_analysis
from torchlsm import cli, fitting
from torchlsm.cli import commands
from torchlsm.cli.config import Config, read_config
from torchlsm.cli.flags import as_flags
from torchlsm.report import figures, outputs
from torchlsm.report.outputs import OUTPUT_NAMES

CONFIGS = Path(__file__).parents[1] / "configs"
CALLS = "from,to,calls\n007,=1+1,2\n=1+1,c,1\n007,x,1\nc,x,1\nc,y,3\nd,y,1\nd,z,1\nd,9,1\n"
QUICK = "--preset paper --restarts 1 --draws 5"
OVER_TIME = "changes", "forecast", "positions_by_period", "paths", "periods", "timeline"
COLOUR = "--nodes nodes.csv --colour gang"
NODES = "node,Gang,age,rank\n007,north,31,1\n=1+1,north,45,2\nc,south,28,3\nd,south,52,1\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("calls.csv").write_text(CALLS)
    Path("nodes.csv").write_text(NODES)
    Path("egos.csv").write_text("ego\n007\n=1+1\nc\nd\n")
    return tmp_path


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(figures, "EXHIBITS", ())


def torchlsm(arguments):
    return CliRunner().invoke(cli.app, shlex.split(arguments), catch_exceptions=False)


def test_fit_writes_every_output_and_flags_beat_the_config(monkeypatch):
    calls, goodness = [], lsm.Fit.goodness_of_fit
    monkeypatch.setattr(lsm.Fit, "goodness_of_fit", lambda *a: calls.append(a) or goodness(*a))
    config = shlex.quote(str(CONFIGS / "paper.toml"))
    result = torchlsm(
        f"fit calls.csv --egos egos.csv --out out --config {config} --dim 3 {QUICK} {COLOUR}"
    )
    assert result.exit_code == 0
    assert "pass --count calls" in result.output
    assert "--family negative_binomial" in result.output
    assert Path("out/findings.txt").read_text() in result.output
    missing = {Path(name).stem for name in OUTPUT_NAMES if not Path("out", name).exists()}
    assert missing == {*OVER_TIME, "layer_agreement", "handovers", ".torchlsm-pseudonymised"}
    assert all(path.stat().st_size for path in Path("out").rglob("*"))
    assert len(calls) == 1
    fit = lsm.load("out/fit.lsm")
    assert fit.network.alters == ("x", "y")
    assert (fit.model.options.dim, tuple(fit.model.options.alpha_prior)) == (3, (0, 1))
    table = pd.read_csv("out/positions.csv", index_col="label")
    assert list(table.index) == ["007", "'=1+1", "c", "d"]
    np.testing.assert_allclose(table, fit.positions())


@pytest.mark.usefixtures("no_figures")
def test_a_matrix_run_clears_the_alter_tables_of_an_earlier_run():
    torchlsm(f"fit calls.csv --egos egos.csv --exclude 9 --exclude z --out . {QUICK}")
    assert list(pd.read_csv("alter_positions.csv")["label"]) == ["x", "y"]
    Path("ties.csv").write_text(",a,b,c\na,0,1,0\nb,0,0,1\nc,1,1,0\n")
    assert torchlsm(f"fit ties.csv --matrix --out . {QUICK}").exit_code == 0
    assert lsm.load("fit.lsm").network.directed
    assert not Path("alter_positions.csv").exists()
    assert Path("calls.csv").read_text() == CALLS
    Path("two.csv").write_text("ego\na\nb\n")
    assert (
        torchlsm(f"fit ties.csv --matrix --egos two.csv --exclude c --out . {QUICK}").exit_code == 0
    )
    assert list(lsm.load("fit.lsm").network.labels) == ["a", "b"]


@pytest.mark.usefixtures("no_figures")
def test_the_demo_writes_inputs_that_read_back_and_outlive_a_fit():
    Path("quick.toml").write_text("[fit]\npreset='paper'\nrestarts=1\n[report]\ndraws=0")
    result = torchlsm("demo --config quick.toml")
    assert "Simulated data" in result.output
    assert "Simulated data" in Path("demo/report.html").read_text("utf-8")
    shown = lsm.load("demo/fit.lsm").positions()
    torchlsm("fit demo/calls.csv --egos demo/egos.csv --out demo --config quick.toml")
    pd.testing.assert_frame_equal(lsm.load("demo/fit.lsm").positions(), shown)
    assert Path("demo/calls.csv").exists()
    assert "not the demo's own" in torchlsm("demo --out .").output
    assert Path("calls.csv").read_text() == CALLS


@pytest.mark.parametrize(
    ("arguments", "toml", "message"),
    [
        ("absent.csv", "", "absent.csv"),
        ("calls.csv --egos absent.csv", "", "absent.csv"),
        ("calls.csv --config absent.toml", "", "absent.toml"),
        ("calls.csv --source from", "", "both the --source and the --target"),
        ("calls.csv --matrix --count calls", "", "leave out the --count"),
        ("calls.csv --dim 0", "", "dim must be"),
        ("calls.csv --draws -1", "", "draws must be"),
        ("calls.csv --device abacus", "", "'abacus' is not available"),
        ("calls.csv --out calls.csv/out", "", "Cannot write"),
        ("calls.csv --out calls.csv", "", "not a folder"),
        ("calls.csv", "[fit]\ndims=2\nsede=1", "no setting 'dims', 'sede'"),
        ("calls.csv calls.csv --matrix", "", "given twice"),
        ("calls.csv --covariate age", "", "give the --nodes option"),
        ("calls.csv --nodes nodes.csv --colour role", "", "no column 'role'"),
        ("calls.csv --nodes nodes.csv --covariate age", "", "no value for the node '9'"),
        ("calls.csv --no-calibrate --posterior-draws 200", "", "switched off"),
        ("calls.csv --pseudonymise out/../out/key.csv", "", "keep it outside"),
        ("calls.csv --pseudonymise egos.csv", "", "not a key"),
        ("calls.csv", "[terms]\npair_covariate=[1]", "pair_covariate in [terms] cannot be"),
        ("calls.csv", "dim=2", "'dim' at its top level"),
        ("calls.csv", "[read]\ndirected='false'", "directed in [read] cannot be 'false'"),
        ("calls.csv", "[fit", "not valid TOML"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(folder, monkeypatch, arguments, toml, message):
    monkeypatch.setattr(fitting, "fit_variational", None, raising=False)  # must not be reached
    Path("given.toml").write_text(toml)
    before = set(folder.rglob("*"))
    result = torchlsm(f"fit --out out --config given.toml {arguments}")
    assert result.exit_code == 1
    assert message in result.stderr
    assert len(result.output.splitlines()) == 1
    assert set(folder.rglob("*")) == before


@pytest.mark.usefixtures("no_figures")
def test_several_files_and_every_kind_of_term():
    Path("more.csv").write_text("from,to\nd,007\nc,w\n")
    Path("km.csv").write_text(",d,c,=1+1,007\n007,1,2,3,0\n=1+1,4,5,0,6\nc,7,0,8,9\nd,0,1,2,3\n")
    Path("terms.toml").write_text("[terms]\nnodes='nodes.csv'\npair_covariate=['km.csv']")
    terms = "--covariate AGE --sender rank --categorical rank --receiver gang --homophily gang"
    given = f"calls.csv more.csv --egos egos.csv --directed --config terms.toml {terms}"
    assert torchlsm(f"fit {given} --shared-alters --pairs tiles --out out {QUICK}").exit_code == 0
    fit = lsm.load("out/fit.lsm")
    assert "w" in fit.network.alters
    assert list(fit.coefficients().index[3:]) == [
        *("shared_alters", "km", "age", "sender_rank[2]", "sender_rank[3]"),
        *("receiver_Gang[south]", "same_Gang"),
    ]
    assert fit.model.terms[1].table.loc["007", "d"] == 1
    assert str(Path.cwd()) not in Path("out/report.html").read_text("utf-8")


@pytest.mark.usefixtures("no_figures")
def test_no_output_of_a_pseudonymised_run_holds_a_label():
    files = {
        "SECRET_line.csv": "Log of SECRET_a\nfrom,to\n@a,@b\n@a,@x\n@b,@x\n@c,@y\n@c,@9\n@p,@q\n",
        "SECRET_egos.csv": "ego\n@a\n@b\n@c\n@silent\n",
        "SECRET_nodes.csv": "node,boss\n@a,@a\n@b,@a\n@c,@c\n@silent,@c\n@other,@c\n",
        "SECRET_km.csv": ",@a,@b,@c,@silent\n@a,0,1,2,3\n@b,1,0,4,5\n@c,2,4,0,6\n@silent,3,5,6,0\n",
    }
    for name, text in files.items():
        Path(name).write_text(text.replace("@", "SECRET_"))
    result = torchlsm(
        "fit SECRET_line.csv --egos SECRET_egos.csv --exclude SECRET_9 --exclude SECRET_absent "
        "--nodes SECRET_nodes.csv --covariate boss --colour boss --pair-covariate SECRET_km.csv "
        f"--categorical boss --out out --pseudonymise key.csv {QUICK}"
    )
    assert result.exit_code == 0
    assert "SECRET_" not in result.output
    for path in filter(Path.is_file, Path("out").rglob("*")):
        parts = [path.read_bytes()]
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                parts = [archive.read(name) for name in archive.namelist()]
        assert not any(b"SECRET_" in part for part in parts), path
    key, fit = pd.read_csv("key.csv", index_col="label")["pseudonym"], lsm.load("out/fit.lsm")
    assert set(key) == set(fit.network.labels)
    assert fit.model.terms[0].table.loc[key["SECRET_b"], key["SECRET_silent"]] == 5


@pytest.mark.usefixtures("no_figures")
def test_a_line_named_only_by_its_file_gets_a_pseudonym_too():
    for line in "abcd":
        Path(f"SECRET_{line}.csv").write_text("other,kind\nSECRET_x,SECRET_a\nSECRET_y,sms\n")
    files = " ".join(path.name for path in Path().glob("SECRET_*"))
    result = torchlsm(
        f"fit {files} --ego-from-file-name --layer kind --pseudonymise key.csv --out out {QUICK}"
    )
    assert result.exit_code == 0
    assert "SECRET_" not in result.output + Path("out/report.html").read_text("utf-8")


def test_an_error_in_a_pseudonymised_run_names_the_real_label():
    result = torchlsm("fit calls.csv --nodes nodes.csv --homophily gang --pseudonymise key --out o")
    assert any(f"node {label!r}" in result.stderr for label in "9xyz")


@pytest.mark.usefixtures("no_figures")
def test_a_full_disk_leaves_the_earlier_outputs_and_cross_validation_adds_its_own(monkeypatch):
    def outputs_now():
        return {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}

    def fill_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    torchlsm(f"fit calls.csv --out out {QUICK}")
    compared = "--dim 1 --dim 2 --egos egos.csv --shared-alters --folds 2"
    result = torchlsm(f"cross-validate calls.csv {compared} --preset paper --restarts 1 --out out")
    assert "common neighbours" in result.output
    assert pd.read_csv("out/cross_validation.csv")["log_loss"].count() == 4
    before = outputs_now()
    assert {"roc.png", "calibration.png", "report.html"} <= {path.name for path in before}
    monkeypatch.setattr(outputs, "write_workbook", fill_disk)
    assert "No space left" in torchlsm(f"fit calls.csv --dim 1 --out out {QUICK}").stderr
    assert outputs_now() == before


def test_under_torchrun_only_the_first_process_writes_and_prints(folder, monkeypatch):
    monkeypatch.setattr(commands, "is_first_process", lambda: False)
    fits, before = [], set(folder.iterdir())
    monkeypatch.setattr(commands, "fitting", SimpleNamespace(fit=lambda _, **k: fits.append(k)))
    for command in ("fit calls.csv --out out --progress", "demo"):
        assert torchlsm(command).output == ""
    assert [options["progress"] for options in fits] == [False, False]
    assert set(folder.iterdir()) == before


def test_a_config_passes_on_only_what_was_given():
    assert read_config(CONFIGS / "default.toml") == Config()
    Path("sub").mkdir()
    Path("sub/a.toml").write_text("[read]\negos='e.csv'\ndirected=true\n[fit]\ndtype='float32'")
    config = read_config("sub/a.toml")
    assert config.read["egos"] == Path("sub/e.csv")
    config = config.overridden({"ego_column": "from", "directed": False, "seed": 0, "dim": None})
    assert config.read == {"ego_column": "from", "directed": False}
    assert config.fit_options() == {"dtype": torch.float32, "seed": 0, "terms": []}
    assert Config(fit={"posterior_draws": 200}).fit_options()["calibrate"].draws == 200
    assert Config(fit={"effort": 2}).fit_options()["calibrate"].effort == 2


def test_every_option_of_read_edges_has_a_flag():
    options, flags = (set(inspect.signature(f).parameters) for f in (lsm.read_edges, cli.fit))
    assert options - flags == {"data"}


@pytest.mark.parametrize(
    ("message", "respelled"),
    [
        ("leave it out with exclude=['9'].", "leave it out with --exclude 9."),
        ("with exclude=['no id'].", "with --exclude 'no id'."),
        ("read it with directed=False.", "read it with --no-directed."),
        ("with the phone_region option, such", "with the --phone-region option, such"),
        ("The source and target options", "The --source and --target options"),
        ("raise max_iterations before", "raise --max-iterations before"),
        ("again with restarts=30, and", "again with --restarts 30, and"),
        ("fit.diagnostics(), calibrate=Calibration(effort=5).", "diagnostics.csv, --effort 5."),
        ("calls; use read_matrix.", "calls; add --matrix."),
        ("pass day_first=True or day_first=False, or", "pass --day-first or --no-day-first, or"),
        ("Skipped 'a count=3 b'; the time option", "Skipped 'a count=3 b'; the --time option"),
        ("Skipped 'x=True' and the header.", "Skipped 'x=True' and the header."),
    ],
)
def test_messages_name_flags(message, respelled):
    assert as_flags(message) == as_flags(respelled) == respelled


def output_and_imports(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "torchlsm", *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    return result.stdout, {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


def test_help_imports_nothing_slow():
    output, imported = output_and_imports("fit --help")
    assert "--filter-degree" in output
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "pandas", "matplotlib"}


def test_inspect_shows_what_fit_would_read_without_torch(folder):
    Path("a.toml").write_text("[read]\nego_column='from'\ncount='calls'\n[fit]\ndim=3")
    before = set(folder.iterdir())
    output, imported = output_and_imports(
        "inspect calls.csv --config a.toml --egos egos.csv --filter-degree 2"
    )
    assert output.splitlines()[:2] == ["Egos: 4 ('007', '=1+1', 'c', 'd')", "Alters: 2 ('x', 'y')"]
    assert "  '007' -- '=1+1'  2\n" in output
    assert "with the ends in column 'from' and column 'to'" in output
    assert imported & {"torch", "pandas", "matplotlib"} == {"pandas"}
    assert set(folder.iterdir()) == before
    Path("a.toml").write_text("[read]\ndirected='no'")
    assert "cannot be 'no'" in torchlsm("inspect calls.csv --config a.toml").stderr


@pytest.mark.usefixtures("no_figures")
def test_a_window_of_time_is_fitted():
    header, *rows = CALLS.splitlines()
    dated = [f"{row},{day:02}/03/2024,sms" for day, row in enumerate(rows, 1)]
    Path("dated.csv").write_text("\n".join([f"{header},when,kind", *dated]))
    Path("a.toml").write_text("[read]\ntime='when'\nuntil=2024-03-07")
    arguments = f"fit dated.csv --egos egos.csv --config a.toml --layer kind --out out {QUICK}"
    assert "pass --day-first or --no-day-first" in torchlsm(arguments).stderr
    assert "fitted whole" in torchlsm(f"{arguments} --day-first").output
    assert lsm.load("out/fit.lsm").network.alters == ("x", "y")
    assert "2024-03-07" in Path("out/report.html").read_text("utf-8")


def test_the_papers_analysis_fits_y_alone_and_then_aligns_the_joint_fit(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **k: path.touch())
    paper_analysis.main(["calls.csv", "--egos", "egos.csv", "--out", "out"])
    alone, joint = lsm.load("out/y_alone/fit.lsm"), lsm.load("out/y_and_x/fit.lsm")
    assert (alone.network.alters, joint.network.alters) == ((), ("x", "y"))
    assert [fit.model.options.alpha_prior[1] for fit in (alone, joint)] == [2, 1]
    np.testing.assert_allclose(joint.align(alone).positions(), joint.positions(), atol=1e-9)
    assert len(list(Path("out").rglob("*.png"))) == 13


def test_segments_is_a_command():
    rows = [f"r{k},{k % 2},{k % 2},{1 - k % 2}" for k in range(40)]
    Path("table.csv").write_text("\n".join(["name,a,b,c", *rows]))
    result = torchlsm("segments table.csv --clusters 2 --restarts 2 --out out")
    assert result.exit_code == 0, result.output
    (saved,) = Path("out/segments").glob("*.lsm")
    labels = lsm.load(saved).labels_
    assert len(set(labels[::2])) == len(set(labels[1::2])) == 1
    assert labels[0] != labels[1]


@pytest.mark.usefixtures("no_figures")
def test_the_number_of_clusters_can_be_chosen_and_is_checked_first():
    command = f"fit calls.csv --egos egos.csv --out out {QUICK} --clusters"
    assert "split into 3 clusters" in torchlsm(f"{command} 3").output
    assert pd.read_csv("out/clusters.csv")["cluster"].nunique() == 3
    assert "clusters must be a whole number from 1 to" in torchlsm(f"{command} 99").output


@pytest.mark.usefixtures("no_figures")
def test_a_two_mode_table_is_fitted():
    Path("events.csv").write_text("who,a,b,c,d\np,1,1,0,0\nq,1,1,1,0\nr,0,1,1,1\ns,0,0,1,1\n")
    result = torchlsm(f"fit events.csv --matrix --two-mode --out out {QUICK}")
    assert "A two-mode network of 4 egos; 4 alters" in result.output
    assert pd.read_csv("out/link_probabilities.csv", index_col=0).shape == (4, 4)


def test_periods_layers_and_taps_come_from_flags(monkeypatch):
    monkeypatch.setattr(figures, "EXHIBITS", figures.EXHIBITS[:3])
    header, *rows = CALLS.splitlines()
    dated = [
        f"{row},2024-0{month}-1{k},{'sms' if (k + month) % 3 else 'call'}"
        for month in (1, 2, 3)
        for k, row in enumerate(rows[: 10 - 2 * month])
    ]
    Path("dated.csv").write_text("\n".join([f"{header},when,kind", *dated]))
    Path("taps.csv").write_text("line,from,until\nd,2024-01-01,2024-02-20\n007,2024-01,\n")
    reading = "dated.csv --egos egos.csv --time when --every month --layer kind --tapped taps.csv"
    assert "3 periods, in this order: '2024-01'" in torchlsm(f"inspect {reading}").output
    model = "--directed --undirected call --layer-family sms=poisson --persistence"
    assert torchlsm(f"fit {reading} {model} --out out {QUICK}").exit_code == 0
    fit = lsm.load("out/fit.lsm")
    assert [one.name for one in fit.model.families] == ["bernoulli", "poisson"]
    assert [one.directed for one in fit.network.slices[:2]] == [False, True]
    assert fit.network.taps.T[[0, 3]].tolist() == [[1, 1, 1], [1, 1, 0]]
    for name in ("changes", "forecast", "layer_agreement", "positions_by_period"):
        assert Path(f"out/{name}.csv").exists()
    page = Path("out/report.html").read_text("utf-8")
    assert all(f'id="{part}"' in page for part in ("changes", "layers", "paths", "timeline"))
    assert "--every option" in torchlsm("inspect dated.csv --time when").output
    assert "--every option or the --at" in torchlsm(f"inspect {reading} --at 2024-02-01").stderr
