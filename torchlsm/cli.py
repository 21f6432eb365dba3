"""The ``torchlsm`` command. Slow imports wait until a command runs, so that help is instant."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from torchlsm import __version__
from torchlsm.errors import InputError
from torchlsm.flags import as_flags

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _option(metavar: str | None, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


Out = Annotated[Path, _option("DIR", "The folder for the report, tables and figures.")]
ConfigFile = Annotated[Path | None, _option("TOML", "A file of settings.")]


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
        from torchlsm.commands import run_demo

        typer.echo(run_demo(out.expanduser(), config))


@app.command()
def fit(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="Calls, as CSV, TSV, xlsx, GraphML or GEXF.")
    ],
    out: Out,
    egos: Annotated[Path | None, _option("FILE", "The egos. By default, every node.")] = None,
    config: ConfigFile = None,
    ego_column: Annotated[str | None, _option("COLUMN", "A column that holds the egos.")] = None,
    source: Annotated[str | None, _option("COLUMN", "The caller: a name, or 0, 1, ...")] = None,
    target: Annotated[str | None, _option("COLUMN", "The person called.")] = None,
    count: Annotated[str | None, _option("COLUMN", "The number of calls in a row.")] = None,
    directed: Annotated[bool | None, _option(None, "Keep A to B apart from B to A.")] = None,
    direction: Annotated[str | None, _option("COLUMN", "Outgoing, Incoming or Missed.")] = None,
    exclude: Annotated[list[str] | None, _option("LABEL", "Leave out; may be repeated.")] = None,
    phone_region: Annotated[
        str | None, _option("COUNTRY", "Such as IT; merges the spellings of a phone number.")
    ] = None,
    header: Annotated[bool | None, _option(None, "The first row names the columns.")] = None,
    encoding: Annotated[str | None, _option("NAME", "Of text files, such as cp1252.")] = None,
    separator: Annotated[str | None, _option("CHAR", "The character between cells.")] = None,
    matrix: Annotated[bool | None, _option(None, "FILE is a square table of ties.")] = None,
    filter_degree: Annotated[
        int | None, _option("N", "Drop the alters that are tied to fewer than N egos.")
    ] = None,
    dim: Annotated[int | None, _option("N", "The number of latent dimensions.")] = None,
    preset: Annotated[str | None, _option("paper", "Use the published estimator.")] = None,
    family: Annotated[
        str | None, _option("NAME", "bernoulli for ties; poisson or negative_binomial for counts.")
    ] = None,
    activity: Annotated[bool | None, _option(None, "Let some have more ties than others.")] = None,
    calibrate: Annotated[bool | None, _option(None, "Correct the intervals.")] = None,
    min_degree: Annotated[
        int | None, _option("N", "Tell the model that only alters with N egos or more were kept.")
    ] = None,
    nodes: Annotated[Path | None, _option("FILE", "A table of labels and attributes.")] = None,
    covariate: Annotated[list[str] | None, _option("COLUMN", "An attribute of both ends.")] = None,
    sender: Annotated[list[str] | None, _option("COLUMN", "An attribute of the caller.")] = None,
    receiver: Annotated[list[str] | None, _option("COLUMN", "Of the person called.")] = None,
    homophily: Annotated[list[str] | None, _option("COLUMN", "Whether the ends match.")] = None,
    categorical: Annotated[
        list[str] | None, _option("COLUMN", "An attribute whose numbers are codes.")
    ] = None,
    pair_covariate: Annotated[
        list[Path] | None, _option("FILE", "A labelled table with a number for each pair.")
    ] = None,
    shared_alters: Annotated[bool | None, _option(None, "Let shared alters predict ties.")] = None,
    pairs: Annotated[str | None, _option("WAY", "Sum by auto, tiles, mesh or sampled.")] = None,
    restarts: Annotated[int | None, _option("N", "The number of starts.")] = None,
    max_iterations: Annotated[int | None, _option("N", "The limit for each start.")] = None,
    seed: Annotated[int | None, _option("N", "The same seed gives the same fit.")] = None,
    device: Annotated[str | None, _option("NAME", "Such as cpu or cuda.")] = None,
    progress: Annotated[bool | None, _option(None, "Show progress bars.")] = None,
    draws: Annotated[
        int | None, _option("N", "Networks to simulate for goodness of fit; 0 skips it.")
    ] = None,
) -> None:
    """Analyse a call log or another network.

    A flag overrides the same setting in --config.
    """
    flags = {k: v for k, v in locals().items() if k not in ("file", "out", "config") and v != []}
    with _plain_errors():
        from torchlsm.commands import fit_file

        typer.echo(fit_file(file, out.expanduser(), config, flags))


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
    app(prog_name="torchlsm")
