"""The paper's analysis: a fit to Y alone, a fit to Y and X, and the figures for both.

python -m experiments.paper_analysis [calls.csv --egos egos.csv]
"""

import argparse
from pathlib import Path

import torchlsm as lsm
from torchlsm.cli.config import read_config

ROOT = Path(__file__).parents[1]
FOR_BOTH = ("positions", "link_probabilities", "goodness_of_fit", "trace")
FOR_JOINT = ("ego_ties", "alter_ties", "alter_degrees", "alter_positions")


def analyse(network, options, out):
    # The paper narrows the prior of α for its joint fit only.
    for_y = {name: value for name, value in options.items() if name != "alpha_prior"}
    alone = lsm.fit(network.without_alters(), **for_y)
    joint = lsm.fit(network, **options).align(alone)

    for name, fit, figures in (
        ("y_alone", alone, FOR_BOTH),
        ("y_and_x", joint, FOR_BOTH + FOR_JOINT),
    ):
        folder = out / name
        folder.mkdir(parents=True, exist_ok=True)
        fit.save(folder / "fit.lsm")
        for figure in figures:
            getattr(lsm.plots, figure)(fit).figure.savefig(folder / f"{figure}.png", dpi=140)
        print(f"== {name}\n{fit.summary()}\n")
    maps = lsm.plots.compare_positions({"Y alone": alone, "Y and X": joint})
    maps.savefig(out / "positions.png", dpi=140)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", type=Path, help="calls; by default, the simulated demo")
    parser.add_argument("--egos", type=Path, help="a file of ego labels")
    parser.add_argument("--config", type=Path, default=ROOT / "configs" / "paper.toml")
    parser.add_argument("--out", type=Path, default=ROOT / "results" / "paper_analysis")
    given = parser.parse_args(arguments)
    try:
        config = read_config(given.config).overridden({"egos": given.egos})
        if given.file:
            network = config.read_network(given.file)
        else:
            network = config.filtered(lsm.simulate()[0])
        analyse(network, config.fit_options(), given.out)
    except (lsm.InputError, OSError) as error:
        parser.exit(1, f"Error: {error}\n")
    print(f"The fits and figures are in {given.out}.")


if __name__ == "__main__":
    main()
