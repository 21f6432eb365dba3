"""The ``torchlsm`` command. Slow imports wait until a command runs, so that help is instant."""

import atexit
import gc
import io
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from torchlsm import __version__
from torchlsm.cli.flags import as_flags
from torchlsm.errors import InputError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _option(metavar: str | None, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


Out = Annotated[Path, _option("DIR", "The folder for the outputs.")]
ConfigFile = Annotated[Path | None, _option("TOML", "A file of settings.")]
Files = Annotated[
    list[Path],
    typer.Argument(metavar="FILE...", help="Calls, as text, xlsx or Parquet; or a graph file."),
]

# Flags that are also settings in a file: the type, the placeholder and the help of each.
Flags = dict[str, tuple[Any, str | None, str]]
READING: Flags = {
    "egos": (Path, "FILE", "The egos. By default, every node."),
    "ego_column": (str, "COLUMN", "A column that holds the egos."),
    "ego_from_file_name": (bool, None, "Each file is the log of the line that it is named after."),
    "source": (str, "COLUMN", "The caller: a name, or 0, 1, ..."),
    "target": (str, "COLUMN", "The person called."),
    "count": (str, "COLUMN", "The number of calls in a row."),
    "directed": (bool, None, "Keep A to B apart from B to A."),
    "direction": (str, "COLUMN", "Outgoing, Incoming and the like; or none."),
    "incoming": (list[str], "WORD", "Another word for an incoming call; may be repeated."),
    "outgoing": (list[str], "WORD", "Another word for an outgoing call; may be repeated."),
    "list_separator": (str, "MARK", "Between several people in a cell; or none."),
    "time": (list[str], "COLUMN", "When a call was made; repeat for a date and a clock column."),
    "since": (str, "DATE", "Keep the calls from this time on."),
    "until": (str, "DATE", "Keep the calls before this time."),
    "day_first": (bool, None, "01/02/2024 is in February."),
    "time_format": (str, "FORMAT", "Of unusual times, such as %d.%m.%Y %Hh%M."),
    "time_zone": (str, "NAME", "Such as Europe/Rome; times with a zone are converted to it."),
    "every": (str, "UNIT", "Split by hour, day, week, month, quarter or year."),
    "at": (list[str], "DATE", "Split at this date; may be repeated."),
    "period": (str, "COLUMN", "The period of each call."),
    "period_from_file_name": (bool, None, "Each file is one period."),
    "period_order": (list[str], "NAME", "Repeat for each period, earliest first."),
    "tapped": (Path, "FILE", "A table of lines, with the first and last period or date of each."),
    "layer": (str, "COLUMN", "The kind of each call."),
    "layer_from_file_name": (bool, None, "Each file is one kind of tie."),
    "undirected": (list[str], "LAYER", "A layer without direction; may be repeated."),
    "exclude": (list[str], "LABEL", "Leave out; may be repeated."),
    "phone_region": (str, "COUNTRY", "Such as IT; merges the spellings of a phone number."),
    "header": (bool, None, "The first row names the columns."),
    "encoding": (str, "NAME", "Of text files, such as cp1252."),
    "separator": (str, "MARK", r"Between cells, such as : or \t or \s+."),
    "matrix": (bool, None, "Each FILE is a table with a cell for each pair."),
    "two_mode": (bool, None, "Rows or sources are egos, and the others another kind of node."),
    "filter_degree": (int, "N", "Drop the alters that are tied to fewer than N egos."),
}
MODEL: Flags = {
    "dim": (int, "N", "The number of latent dimensions."),
    "family": (str, "NAME", "bernoulli for ties; poisson or negative_binomial for counts."),
    "layer_family": (list[str], "LAYER=NAME", "One layer's own family; may be repeated."),
    "geometry": (str, "NAME", "squared, heavy_tailed, distance or dot."),
    "method": (str, "NAME", "Of the first stage: lbfgs, em or svi."),
    "preset": (str, "paper", "Use the published estimator."),
    "activity": (bool, None, "Let some have more ties than others."),
    "ego_terms": (bool, None, "Let ties among egos follow their alters, and the map less steeply."),
    "drift": (bool, None, "Let the egos change from period to period."),
    "persistence": (bool, None, "Let ties outlast their period."),
    "calibrate": (bool, None, "Correct the intervals."),
    "posterior_draws": (int, "N", "Keep this many draws, converged or not."),
    "effort": (float, "X", "Let the sampler run this many times as long."),
    "min_degree": (int, "N", "Tell the model that only alters with N egos or more were kept."),
    "nodes": (Path, "FILE", "A table of labels and attributes."),
    "covariate": (list[str], "COLUMN", "An attribute of both ends."),
    "sender": (list[str], "COLUMN", "An attribute of the caller."),
    "receiver": (list[str], "COLUMN", "An attribute of the person called."),
    "homophily": (list[str], "COLUMN", "An attribute on which the ends may match."),
    "categorical": (list[str], "COLUMN", "An attribute whose numbers are codes."),
    "pair_covariate": (list[Path], "FILE", "A labelled table with a number for each pair."),
    "shared_alters": (bool, None, "Let shared alters predict ties."),
    "pairs": (str, "WAY", "Sum over pairs by auto, tiles, mesh or sampled."),
    "restarts": (int, "N", "The number of starts."),
    "max_iterations": (int, "N", "The limit for each start."),
    "seed": (int, "N", "The same seed gives the same fit."),
    "device": (str, "NAME", "Such as cpu or cuda."),
    "progress": (bool, None, "Show progress bars."),
}
REPORT: Flags = {
    "colour": (str, "COLUMN", "Colour the map by this attribute from --nodes."),
    "clusters": (int, "N", "The number of groups. By default, the data choose."),
    "remove": (list[str], "LABEL", "Report the impact of removing this one; may be repeated."),
    "draws": (int, "N", "Networks to simulate for goodness of fit; 0 skips it."),
}
SEGMENTS: Flags = {
    "fit": (Path, "FILE", "A fit.lsm, for its egos and its map."),
    "clusters": (int, "N", "By default, chosen by ELBO."),
    "min_degree": (int, "N", "Leave out rows with fewer ones."),
    "pseudonymise": (Path, "KEYFILE", "Replace the labels in every output; keep the key here."),
    "table": (bool, None, "FILE is a table of 0s and 1s."),
    "ignore": (list[str], "COLUMN", "A column of the table to skip; may be repeated."),
}
_NOT_FOR_SEGMENTS = (
    *("matrix", "filter_degree", "every", "at", "tapped", "undirected"),
    *("period", "period_from_file_name", "period_order", "layer_from_file_name"),
)


def _command(flags: Flags) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Register a command whose ``**flags`` receives those that it does not declare itself."""

    def register(function: Callable[..., None]) -> Callable[..., None]:
        own = dict(signature(function).parameters)
        del own["flags"]
        shared = [
            Parameter(
                name,
                Parameter.KEYWORD_ONLY,
                default=None,
                annotation=Annotated[kind | None, _option(metavar, text)],
            )
            for name, (kind, metavar, text) in flags.items()
            if name not in own
        ]
        function.__signature__ = Signature([*own.values(), *shared])  # type: ignore[attr-defined]
        return app.command()(function)

    return register


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"torchlsm {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Map a network of egos (tapped lines) and alters (their contacts) in a latent space."""


@app.command()
def demo(out: Out = Path("demo"), config: ConfigFile = None) -> None:
    """Analyse a simulated wiretap investigation."""
    with _plain_errors():
        from torchlsm.cli.commands import run_demo

        _say(run_demo(out.expanduser(), config))


@_command(READING)
def inspect(files: Files, config: ConfigFile = None, **flags: Any) -> None:
    """Show what would be read from the files, without fitting it."""
    with _plain_errors():
        from torchlsm.cli.inspection import inspect_files

        _say(inspect_files(files, config, flags))


@_command(READING | MODEL | REPORT)
def fit(
    files: Files,
    out: Out,
    config: ConfigFile = None,
    pseudonymise: Annotated[
        Path | None, _option("KEYFILE", "Replace the labels in every output; keep the key here.")
    ] = None,
    **flags: Any,
) -> None:
    """Analyse call logs or another network.

    A flag overrides the same setting in --config.
    """
    with _plain_errors():
        from torchlsm.cli.commands import fit_files

        _say(fit_files(files, out.expanduser(), config, flags, pseudonymise))


@_command(READING | MODEL)
def cross_validate(
    files: Files,
    out: Out,
    config: ConfigFile = None,
    folds: Annotated[int, _option("N", "The parts into which ego pairs are split.")] = 5,
    dim: Annotated[list[int] | None, _option("N", "Dimensions; repeat to compare.")] = None,
    family: Annotated[list[str] | None, _option("NAME", "A family; repeat to compare.")] = None,
    **flags: Any,
) -> None:
    """Compare models by how well they predict hidden ties.

    If there are covariates, each model is tried without and with them.
    """
    with _plain_errors():
        from torchlsm.cli.commands import cross_validate_files

        compared = {name: values for name, values in (("dim", dim), ("family", family)) if values}
        _say(cross_validate_files(files, out.expanduser(), config, flags, folds, compared))


@_command(
    {name: flag for name, flag in READING.items() if name not in _NOT_FOR_SEGMENTS}
    | {name: MODEL[name] for name in ("restarts", "seed", "device", "progress")}
    | SEGMENTS
)
def segments(files: Files, out: Out, **flags: Any) -> None:
    """Describe kinds of alters, or of a table's rows, by AND/OR rules."""
    with _plain_errors():
        from torchlsm.cli.segmenting import segment_files

        _say(segment_files(files, out.expanduser(), flags))


def _say(text: str | None) -> None:
    """Under torchrun, all processes but the first have nothing to say."""
    if text is not None:
        typer.echo(text)


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Ends with one sentence for a failure that the user can correct."""
    try:
        yield
    except InputError as error:
        message = as_flags(str(error))
    except OSError as error:
        message = f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}."
    else:
        return
    typer.echo(f"Error: {message}", err=True)
    raise typer.Exit(1)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal has every script
    for name in ("SIGTERM", "SIGHUP"):  # tidy up as after Ctrl-C, unless told to ignore it
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    # Sweeping the libraries' long-lived objects, again and again and then at exit, takes a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    app(prog_name="torchlsm")
