"""What the commands do. ``cli`` declares them, and imports this only to run one."""

import shlex
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from scipy import sparse

from torchlsm import fitting
from torchlsm.config import Config, read_config
from torchlsm.data.network import EgoNetwork
from torchlsm.data.simulation import simulate
from torchlsm.errors import InputError
from torchlsm.flags import as_flags
from torchlsm.report.contents import Contents
from torchlsm.report.folder import updating
from torchlsm.report.outputs import OUTPUT_NAMES, write_outputs
from torchlsm.report.tables import MOST_EGOS_IN_PAIR_TABLES


def fit_file(file: Path, out: Path, config_path: Path | None, flags: Mapping[str, Any]) -> str:
    """Returns the text for the terminal."""
    config = (read_config(config_path) if config_path else Config()).overridden(flags)
    given = (file, config_path, *config.files)
    inputs = [path.expanduser() for path in given if isinstance(path, Path)]
    with updating(out, OUTPUT_NAMES, inputs) as scratch:
        network = config.read_network(file)
        network = replace(network, notes=tuple(map(as_flags, network.notes)))
        # Names alone, since a report is passed on and a path says whose machine made it.
        reading = {"file": file, **config.read}
        reading = {k: v.name if isinstance(v, Path) else v for k, v in reading.items()}
        contents = _analyse(network, config, scratch, reading)
    return _closing_words(contents, out)


def run_demo(out: Path, config_path: Path | None) -> str:
    """Returns the text for the terminal."""
    config = read_config(config_path) if config_path else Config()
    network, _ = simulate()
    examples = _as_input_files(network)
    with updating(out, OUTPUT_NAMES, [config_path] if config_path else []) as scratch:
        for name, content in examples.items():
            # These are inputs, not outputs: by now they may hold someone's own calls.
            if (out / name).exists() and (out / name).read_bytes() != content:
                raise InputError(
                    f"{out / name} is not the demo's own; move it or choose another output folder."
                )
            (scratch / name).write_bytes(content)
        contents = _analyse(config.filtered(network), config, scratch, {"data": "simulated"})
    calls, egos = (str(out / name) for name in examples)
    command = shlex.join(["torchlsm", "fit", calls, "--egos", egos, "--out", str(out / "again")])
    return (
        f"{_closing_words(contents, out)}\n"
        f"The simulated calls are there too, in the form that your own need. Try:\n  {command}"
    )


def _analyse(
    network: EgoNetwork, config: Config, folder: Path, reading: Mapping[str, Any]
) -> Contents:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The fit did not converge")  # the summary says so
        contents = Contents(fitting.fit(network, **config.fit_options()), **config.report)
    write_outputs(contents, folder, reading)
    return contents


def _closing_words(contents: Contents, out: Path) -> str:
    lines = [as_flags(contents.fit.summary()), ""]
    if len(contents.fit.network.egos) > MOST_EGOS_IN_PAIR_TABLES:
        lines.append(f"Tables of all pairs are left out above {MOST_EGOS_IN_PAIR_TABLES} egos.")
    if not contents.draws:
        lines.append("Goodness of fit is left out; --draws 100 asks for it.")
    return "\n".join([*lines, f"Open {out / 'report.html'}; the tables and figures are beside it."])


def _as_input_files(network: EgoNetwork) -> dict[str, bytes]:
    ties = sparse.hstack([sparse.triu(network.Y), network.X], format="csr").tocoo()
    calls = map(",".join, zip(network.labels[ties.row], network.labels[ties.col], strict=True))
    files = {"calls.csv": ["caller,callee", *calls], "egos.csv": ["ego", *network.egos]}
    return {name: "\n".join([*lines, ""]).encode() for name, lines in files.items()}
