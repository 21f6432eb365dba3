"""What ``torchlsm segments`` does."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from torchlsm.cli.flags import as_flags
from torchlsm.cli.pseudonyms import Pseudonyms, check_key_path, read_key
from torchlsm.cli.read_settings import read_network
from torchlsm.cli.settings_file import given_flags
from torchlsm.data.network import EgoNetwork
from torchlsm.data.node_table import read_node_table
from torchlsm.data.wording import examples
from torchlsm.errors import InputError, check_whole
from torchlsm.gap.description import Description
from torchlsm.gap.module import MindTheGap
from torchlsm.gap.table import as_table
from torchlsm.plots.canvas import as_png
from torchlsm.plots.segments import check_alters, segment_positions, segment_rules
from torchlsm.report.folder import PSEUDONYMISED, check_no_labels, updating
from torchlsm.report.outputs import VALIDATION_NAMES
from torchlsm.report.spreadsheets import write_csv
from torchlsm.result import Fit, load

# A folder of its own, since some names are also those of the outputs of a fit.
SUBFOLDER = "segments"
_TABLES: dict[str, Callable[[Description], pd.DataFrame]] = {
    "rows.csv": lambda found: found.rows,
    "clusters.csv": lambda found: found.clusters,
    "groups.csv": lambda found: found.groups,
    "presence.csv": lambda found: found.presence.set_axis(found.groups["rule"], axis=1),
    "restarts.csv": lambda found: found.restarts,
    "cluster_counts.csv": lambda found: found.cluster_counts,
}
OUTPUT_NAMES = (*_TABLES, "summary.txt", "segments.lsm", "rules.png", "map.png", PSEUDONYMISED)
_MODEL_FLAGS = ("restarts", "seed", "min_degree", "device", "progress")
_EGO_FLAGS = ("egos", "ego_column", "ego_from_file_name", "two_mode")
_TABLE_FLAGS = ("header", "encoding", "separator", "phone_region")


def segment_files(files: Sequence[Path], out: Path, flags: Mapping[str, Any]) -> str:
    """Returns the text for the terminal.

    ``flags`` holds ``fit``, ``clusters``, ``table``, ``ignore``, and the options of
    ``MindTheGap`` and ``read_edges``. None stands for a flag that was not given.
    """
    reading = given_flags(flags)
    fit_path, clusters = reading.pop("fit", None), reading.pop("clusters", None)
    check_whole("--clusters", 1 if clusters is None else clusters, 1)
    model = MindTheGap(clusters, **{k: reading.pop(k) for k in _MODEL_FLAGS if k in reading})
    inputs = [path.expanduser() for path in (*files, fit_path, reading.get("egos")) if path]
    folder, key = out / SUBFOLDER, reading.pop("pseudonymise", None)
    if key is not None:
        check_key_path(key := key.expanduser(), out)
    elif (out / PSEUDONYMISED).exists():
        raise InputError(
            f"{out} holds pseudonyms; add --pseudonymise, or choose another output folder."
        )
    with updating(folder, OUTPUT_NAMES, inputs) as scratch:
        fit = _load_fit(fit_path.expanduser()) if fit_path else None
        data = _read(files, reading, None if fit is None else _real_egos(fit, key))
        if key is not None:
            names = Pseudonyms.keyed(data, key)
            replaced = [f"{SUBFOLDER}/{one}" for one in OUTPUT_NAMES]
            check_no_labels(out, replaced, names.secrets, VALIDATION_NAMES)
            data = names.network(data, inputs) if isinstance(data, EgoNetwork) else names.rows(data)
            (scratch / PSEUDONYMISED).write_text("These outputs hold pseudonyms.\n")
        if fit is not None:
            check_alters(data.index if isinstance(data, pd.DataFrame) else data.alters, fit)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* at most one 1")  # the summary says so
            found = model.fit(data).describe()
        notes = data.notes if isinstance(data, EgoNetwork) else ()
        summary = as_flags("\n".join([*notes, found.summary()]))
        (scratch / "summary.txt").write_text(f"{summary}\n", encoding="utf-8")
        for name, table in _TABLES.items():
            write_csv(table(found), scratch / name)
        model.save(scratch / "segments.lsm")
        figures: dict[str, Any] = {"rules.png": segment_rules(model).figure}
        if fit is not None:
            figures["map.png"] = segment_positions(model, fit).figure
        for name, figure in figures.items():
            (scratch / name).write_bytes(as_png(figure))
    return f"{summary}\n\nThe tables and figures are in {folder}."


def _load_fit(path: Path) -> Fit:
    fit = load(path)
    if not isinstance(fit, Fit):
        raise InputError(f"{path} holds no latent map; give the fit.lsm of torchlsm fit.")
    return fit


def _real_egos(fit: Fit, key: Path | None) -> list[str]:
    labels = {name: label for label, name in read_key(key).items()} if key and key.exists() else {}
    return [labels.get(ego, ego) for ego in fit.network.egos]


def _read(
    files: Sequence[Path], options: dict[str, Any], fitted_egos: list[str] | None
) -> EgoNetwork | pd.DataFrame:
    """A call log has no alters without egos, so a file that comes without them is a table."""
    has_egos = any(options.get(key) not in (None, False) for key in _EGO_FLAGS)
    ignored = options.pop("ignore", [])
    if options.pop("table", not has_egos and fitted_egos is None):
        if files[1:]:
            raise InputError("A table is one file; if these are call logs, give --egos or --fit.")
        return _read_table(files[0], options, ignored)
    if ignored:
        raise InputError("--ignore is for the columns of a table; for a call log use --exclude.")
    if not has_egos and fitted_egos is not None:
        options["egos"] = fitted_egos
    return read_network(files, options)


def _read_table(file: Path, options: Mapping[str, Any], ignored: list[str]) -> pd.DataFrame:
    if extra := [key for key in options if key not in _TABLE_FLAGS]:
        raise InputError(
            f"{file.name} is read as a table, so leave out the {extra[0]} option; "
            "for a call log, give --egos and leave out --table."
        )
    table = read_node_table(file, allow_repeats=True, **options)
    if unknown := [name for name in ignored if name not in table.columns]:
        raise InputError(f"{file.name} has no column {examples(unknown)} to ignore.")
    if len(table) > 2 and table.index.isin(["0", "1"]).all():
        raise InputError(
            f"The first column of {file.name} holds 0s and 1s; put a column of labels before it."
        )
    table = table.drop(columns=ignored)
    try:
        as_table(table)
    except InputError as error:
        raise InputError(
            f"{error} {file.name} was read as a table, from which --ignore drops a column; "
            "if it is a call log, give --egos or --fit."
        ) from None
    return table
