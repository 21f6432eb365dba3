"""Held-out log-loss on two real networks, with and without their covariates."""

import torchlsm as lsm
from experiments.datasets import data_path, real

STUDIES = {"lazega": (True, ["office", "practice"]), "london_gang": (False, ["Birthplace"])}

if __name__ == "__main__":
    for name, (directed, columns) in STUDIES.items():
        network = real(name, directed=directed)
        nodes = lsm.read_node_table(data_path(f"{name}/nodes.csv"))
        terms = [lsm.Homophily(f"same {column}", nodes[column]) for column in columns]
        scores = lsm.cross_validate(network, terms=[[], terms])
        print(
            name, scores.dropna()[["auc", "log_loss", "log_loss_se"]].round(3).to_string(), sep="\n"
        )
        print(lsm.fit(network, terms=terms).coefficients().round(2), flush=True)
