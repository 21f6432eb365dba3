"""The investigator's answers on real logs: demoted egos, and planted changes of phone."""

import argparse

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

import torchlsm as lsm
from experiments.datasets import data_path
from experiments.over_time import Case
from torchlsm.analysis.handovers import LIKELY, handovers
from torchlsm.analysis.targets import target_scores
from torchlsm.data.ledger import Ledger

LOGS = "nodobo", "enron37"
_ENRON_EPOCH = 62_135_683_200  # its seconds count from the year 0


def log_of(name):
    """Its dated calls in order, and its egos."""
    log = pd.read_csv(data_path(f"{name}/edges.csv"), dtype={"source": str, "target": str})
    when = log["time"] if name == "nodobo" else (log["time"] - _ENRON_EPOCH) * 10**9
    log = log[["source", "target"]].assign(time=pd.to_datetime(when, utc=True))
    egos = pd.read_csv(data_path(f"{name}/egos.csv"), dtype=str)["node"].tolist()
    return log[log["time"].dt.year > 1990].sort_values("time", kind="stable"), egos


def demoted(name, seeds):
    """Average precision for a third of the egos, when they are left off the list."""
    (log, egos), rows = log_of(name), []
    for seed in seeds:
        hidden, kept = np.split(np.random.default_rng(seed).permutation(egos), [len(egos) // 3])
        network = lsm.read_edges(log[["source", "target"]], kept)
        scores = {
            "next_targets": target_scores(network),
            "log counts": network.X.log1p().sum(axis=0),
        }
        scores["lines reached"], is_ego = network.alter_degrees, np.isin(network.alters, hidden)
        rows.append({key: average_precision_score(is_ego, one) for key, one in scores.items()})
    return pd.DataFrame(rows).mean()


def changed_phone(log, egos, line, tapped, overlap=0.0):
    """``line`` is called NEW from its median call on; some calls around then use either name."""
    own = np.flatnonzero((log[["source", "target"]] == line).any(axis=1))
    jitter = np.random.default_rng(0).uniform(-overlap / 2, overlap / 2, len(own))
    later, log = own[np.linspace(0, 1, len(own)) + jitter > 0.5], log.copy()
    log.iloc[later, :2] = log.iloc[later, :2].replace(line, "NEW")
    return lsm.read_edges(log, egos + ["NEW"] * tapped, time="time")


def planted(name, overlap=0.0):
    """Each ego with at least 20 calls in turn. An untapped number must reach two lines."""
    (log, egos), rows = log_of(name), []
    calls = log[["source", "target"]].stack().value_counts()
    for line in (ego for ego in egos if calls.get(ego, 0) >= 20):
        for tapped in (True, False):
            network = changed_phone(log, egos, line, tapped, overlap)
            ledger, (old, new) = Ledger(network), network.labels.get_indexer([line, "NEW"])
            if new < 0 or ledger.calls[[new]].nnz < 2:
                continue
            table = handovers(ledger, old, 1000)
            rank = 1 + np.append(table["new"] == "NEW", True).argmax()
            row = {"tapped": tapped, "first": rank == 1, "top three": rank <= 3}
            row["likely, if first"] = (
                table["probability"].iloc[0] >= LIKELY if rank == 1 else np.nan
            )
            row["another is likely"] = rank > 1 and (table["probability"] >= LIKELY).any()
            rows.append(row)
    groups = pd.DataFrame(rows).astype(float).groupby("tapped")
    return groups.mean().assign(trials=groups.size())


def standing_out(name, trials=10):
    """A tapped change of phone as ``substitutes`` sees it, which is without the times."""
    (log, egos), rows = log_of(name), []
    for line in np.random.default_rng(1).permutation(egos)[:trials]:
        table = lsm.fit(changed_phone(log, egos, line, True)).substitutes(1000)
        is_true = np.array([{*pair} == {line, "NEW"} for pair in table.index])
        row = {"top three": is_true[:3].any(), "stands out": table["stands_out"][is_true].any()}
        rows.append(row | {"others that do": table["stands_out"][~is_true].sum()})
    return pd.DataFrame(rows).mean()


def unchanged(seed, staggered):
    """A simulated log with no change of phone. Lines may start and stop, each at its own time."""
    case, rng = Case(periods=12, step=0.05, persistence=4, beta=-4.5), np.random.default_rng(seed)
    events = (network := case.draw(seed)[0]).events
    again = np.repeat(np.arange(len(events.counts)), rng.geometric(0.3, len(events.counts)))
    ends, day = events.ends[:, again], 14 * (events.phases[again] + rng.random(len(again)))
    start, stop = np.zeros(len(network.labels)), np.full(len(network.labels), np.inf)
    for edge in (start, stop)[: 2 * staggered]:
        edge[rng.choice(case.egos, case.egos // 3, replace=False)] = rng.uniform(
            0, 168, case.egos // 3
        )
    log = pd.DataFrame(network.labels.to_numpy()[ends.T], columns=["source", "target"])
    log["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D").round("s")
    is_live = ((start[ends] <= day) & (day < stop[ends])).all(0)
    return lsm.read_edges(log[is_live], network.egos, time="time")


def false_handovers(network):
    return int((handovers(Ledger(network), None, 100)["probability"] >= LIKELY).sum())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["targets", "handovers", "unchanged", "substitutes"])
    study = parser.parse_args().study
    for name in LOGS * (study == "targets"):
        print(name, demoted(name, range(100, 110)).round(4).to_dict())
    for name in LOGS * (study == "handovers"):
        for overlap in (0.0, 0.2):
            print(f"{name}, overlap {overlap}", planted(name, overlap).round(2), sep="\n")
        log, egos = log_of(name)
        print("As it is:", false_handovers(lsm.read_edges(log, egos, time="time")), "likely")
    if study == "substitutes":
        print(standing_out("nodobo").to_string())
    for staggered in (False, True) * (study == "unchanged"):
        found = [false_handovers(unchanged(seed, staggered)) for seed in range(30)]
        print(
            f"Lines start and stop: {staggered}. Likely handovers in each log: {np.mean(found):.2f}"
        )
