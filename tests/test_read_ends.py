"""Whatever other columns a log has, and whatever their names, it is read rightly or refused."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from tests.test_read_edges import ties
from torchlsm import InputError, read_edges

PEOPLE = [
    lambda k: str(k + 1),
    lambda k: str(1000 + 37 * k),
    lambda k: f"+3933312{k:05}",
    lambda k: f"P{k}",
    lambda k: f"user{k}@example.org",
    lambda k: "BDFGL"[k % 5] + "aeiou"[k // 5 % 5] + "rnst"[k // 25],
]
# Each is a column's own name, and its values in n rows.
EXTRAS = {
    "record": lambda rng, n: np.arange(n) + rng.choice([0, 1, 5000]),
    "ref": lambda rng, n: [f"R{k}" for k in rng.permutation(n)],
    "duration": lambda rng, n: rng.integers(600, size=n),
    "weight": lambda rng, n: rng.integers(1, 4, size=n),
    "cost": lambda rng, n: rng.random(n).round(2),
    "when": lambda rng, n: np.datetime64("2024-03-01T00:00") + rng.integers(10**5, size=n),
    "epoch": lambda rng, n: 1709287506 + rng.integers(10**6, size=n),
    "service": lambda rng, n: rng.choice(["voice", "sms", "data"], n),
    "mast": lambda rng, n: rng.choice(["Roma", "Bari", "Pisa"], n),
    "last mast": lambda rng, n: rng.choice(["Roma", "Bari", "Pisa"], n),
    "device": lambda rng, n: 356938035643800 + rng.integers(5, size=n),
    "code": lambda rng, n: rng.choice([11, 21, 22], n),
    "comment": lambda rng, n: rng.choice(["", "", "seen twice"], n),
}
USUAL = [("caller", "callee"), ("A_PARTY", "B_PARTY"), ("Vertex 1", "Vertex 2"), ("From", "To")]
UNUSUAL = ["chiamante", "chiamato", "campo", "dato", "valore", "voce", "nota", "altro"]


def random_log(rng):
    """A table, and the counts of its pairs."""
    person, n_nodes = PEOPLE[rng.integers(len(PEOPLE))], rng.integers(6, 60)
    n, n_egos = rng.integers(8, 60), rng.integers(2, 5)
    is_star = rng.random() < 0.4  # then the two ends have no label in common
    first = rng.integers(n_egos if is_star else n_nodes, size=n)
    second = rng.integers(n_egos * is_star, n_nodes, size=n)
    calls = [(person(a), person(b)) for a, b in zip(first, second, strict=True) if a != b]
    usual = USUAL[rng.integers(len(USUAL))]
    table = pd.DataFrame(calls, columns=usual)
    for name in rng.choice(list(EXTRAS), rng.integers(5), replace=False):
        table.insert(rng.integers(table.shape[1] + 1), name, EXTRAS[name](rng, len(calls)))
    words = rng.permutation(UNUSUAL)
    table.columns = [
        table.columns,
        [words[k] if name in usual else name for k, name in enumerate(table)],
        words[: table.shape[1]],
        [f"col{k}" for k in range(table.shape[1])],
    ][rng.integers(4)]
    return table, Counter(tuple(sorted(call)) for call in calls)


@pytest.mark.parametrize("seed", range(6))
def test_a_log_is_never_read_as_another_network(tmp_path, seed):
    rng, n_read = np.random.default_rng(seed), 0
    for _ in range(40):
        table, expected = random_log(rng)
        table.to_csv(path := tmp_path / "calls.csv", index=False)
        try:
            net = read_edges(path if rng.random() < 0.8 else table)
        except InputError:
            continue
        assert ties(net) == expected, table
        n_read += 1
    assert n_read >= 10  # refusing everything would be no test
