"""What the commands do. The package declares them, and imports this only to run one.

Each returns the text for the terminal. Under torchrun, all processes but the first only compute,
and return None.
"""

import shlex
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchlsm import fitting
from torchlsm.analysis.clusters import check_number_of_clusters
from torchlsm.analysis.profiles import node_of
from torchlsm.cli.config import Config, read_config
from torchlsm.cli.flags import as_flags
from torchlsm.cli.pseudonyms import Pseudonyms, check_key_path
from torchlsm.cli.read_settings import filtered
from torchlsm.cli.term_settings import Attributes
from torchlsm.data.case import simulate_case
from torchlsm.data.labels import as_labels
from torchlsm.data.network import EgoNetwork
from torchlsm.data.readers.edges import read_edges
from torchlsm.distributed import is_first_process
from torchlsm.errors import InputError
from torchlsm.report.contents import Contents
from torchlsm.report.findings import in_text
from torchlsm.report.folder import PSEUDONYMISED, check_no_labels, updating
from torchlsm.report.outputs import OUTPUT_NAMES, VALIDATION_NAMES, write_outputs, write_validation
from torchlsm.validation import cross_validate


def fit_files(
    files: Sequence[Path],
    out: Path,
    config_path: Path | None,
    flags: Mapping[str, Any],
    key_path: Path | None = None,
) -> str | None:
    config, inputs = _settings(files, config_path, flags)
    if key_path is not None:
        check_key_path(key_path := key_path.expanduser(), out)
    with _scratch(out, OUTPUT_NAMES, inputs) as scratch:
        network, attributes = config.read_network(*files), config.read_attributes()
        reading = {"files": list(files), **config.read, **config.terms}
        removed = [network.labels[node_of(network, one)] for one in config.report.get("remove", ())]
        if key_path is None:
            return _analyse(network, attributes, config, reading, scratch, out, removed)
        names = Pseudonyms.keyed(network, key_path)
        if scratch is not None:
            check_no_labels(out, OUTPUT_NAMES, names.secrets, VALIDATION_NAMES)
            (scratch / PSEUDONYMISED).write_text("These outputs hold pseudonyms.\n")
        with names.revealed_in_errors():
            excluded = as_labels(config.read.get("exclude", ()))
            disguised = names.network(network, inputs), names.attributes(attributes, excluded)
            removed = [names.names[label] for label in removed]
            return _analyse(*disguised, config, names.settings(reading), scratch, out, removed)


def run_demo(out: Path, config_path: Path | None) -> str | None:
    config, inputs = _settings([], config_path, {})
    case = simulate_case()
    network = read_edges(case.log, case.egos, time="time")
    network = replace(network, notes=(case.story, *network.notes))
    examples = {
        "calls.csv": case.log.to_csv(index=False, lineterminator="\n").encode(),
        "egos.csv": "\n".join(["ego", *case.egos, ""]).encode(),
    }
    with _scratch(out, OUTPUT_NAMES, inputs) as scratch:
        for name, content in examples.items():
            # These are inputs, not outputs: by now they may hold someone's own calls.
            if (out / name).exists() and (out / name).read_bytes() != content:
                raise InputError(
                    f"{out / name} is not the demo's own; move it or choose another output folder."
                )
            if scratch is not None:
                (scratch / name).write_bytes(content)
        data = filtered(network, config.read), config.read_attributes()
        text = _analyse(
            *data, config, {"data": "simulated"}, scratch, out, config.report.get("remove", ())
        )
    calls, egos = (str(out / name) for name in examples)
    flags = "--egos", egos, "--time", "time", "--every", "month", "--out", str(out / "by-month")
    command = shlex.join(["torchlsm", "fit", calls, *flags])
    return text and (
        f"{text}\n\n{case.story}\n"
        f"The simulated calls are there too, in the form that your own need. Try:\n  {command}"
    )


def cross_validate_files(
    files: Sequence[Path],
    out: Path,
    config_path: Path | None,
    flags: Mapping[str, Any],
    folds: int,
    compared: Mapping[str, list[Any]],
) -> str | None:
    config, inputs = _settings(files, config_path, flags)
    with _scratch(out, VALIDATION_NAMES, inputs) as scratch:
        network = config.read_network(*files)
        options = config.fit_options(layers=network.layers)
        options.update(compared)
        if options["terms"]:
            options["terms"] = [[], options["terms"]]
        scores = cross_validate(network, folds, **options)
        if scratch is None:
            return None
        write_validation(scores, scratch)
    table = scores.rename_axis(None).to_string(float_format="{:.3f}".format, na_rep="")
    return (
        f"{table}\n\nA higher AUC or average precision is better, and so is a lower log-loss; "
        f"_se marks a standard error.\nThe table and figures are in {out}."
    )


def _settings(
    files: Sequence[Path], config_path: Path | None, flags: Mapping[str, Any]
) -> tuple[Config, list[Path]]:
    """The settings, and every file that will be read."""
    quiet = {} if is_first_process() else {"progress": False}
    config = (read_config(config_path) if config_path else Config()).overridden({**flags, **quiet})
    given = (*files, config_path, *config.files)
    return config, [path.expanduser() for path in given if path is not None]


@contextmanager
def _scratch(out: Path, names: Collection[str], inputs: list[Path]) -> Iterator[Path | None]:
    if is_first_process():
        with updating(out, names, inputs) as scratch:
            yield scratch
    else:
        yield None


def _analyse(
    network: EgoNetwork,
    attributes: Attributes,
    config: Config,
    reading: Mapping[str, Any],
    scratch: Path | None,
    out: Path,
    remove: Sequence[str],
) -> str | None:
    network = replace(network, notes=tuple(map(as_flags, network.notes)))
    colour, k = config.colour(network, attributes), config.report.get("clusters")
    check_number_of_clusters(k, network)  # before the wait for the fit
    with warnings.catch_warnings():
        # The summary says so.
        warnings.filterwarnings("ignore", "The fit did not|The sampler stopped")
        fit = fitting.fit(network, **config.fit_options(attributes, network.layers))
    if scratch is None:
        return None
    contents = Contents(fit, config.report.get("draws"), colour, as_flags, k, remove)
    omissions = write_outputs(contents, scratch, _without_folders(reading))
    closing = f"Open {out / 'report.html'}; the tables and figures are beside it."
    return "\n".join([contents.summary, "", in_text(contents), "", *omissions, closing])


def _without_folders(setting: Any) -> Any:
    """A report is passed on, and a path says whose machine made it."""
    if isinstance(setting, Mapping):
        return {name: _without_folders(value) for name, value in setting.items()}
    if isinstance(setting, list):
        return [_without_folders(value) for value in setting]
    return setting.name if isinstance(setting, Path) else setting
