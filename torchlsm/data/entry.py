"""The rule by which alters entered data that do not state it."""

import numpy as np

_LEAST_EXPECTED = 10  # alters just below a rule, whose absence is then no accident
_STRAY_SHARE = 0.2  # of those, that may be present all the same
_LEAST_WHOLE = 30  # alters without a hidden pair, from which they alone decide


def inferred_entry(degrees: np.ndarray, has_hidden: np.ndarray) -> tuple[int, bool]:
    """The fewest egos that an alter needed, and whether its hidden pairs counted towards that."""
    observed, whole = _cliff(degrees), degrees[~has_hidden]
    rule = max(observed, _cliff(whole)) if len(whole) >= _LEAST_WHOLE else observed
    return rule, rule > observed


def _cliff(degrees: np.ndarray) -> int:
    """The highest degree below which the alters are missing, but for a few strays."""
    n = np.pad(np.bincount(degrees), (0, 2)).astype(float)
    rule = np.arange(1, len(n) - 1)
    # Chao's bound: any mixture of Poissons has at least this many alters with one tie fewer.
    expected = np.minimum(rule * n[rule] ** 2 / ((rule + 1) * n[rule + 1].clip(1)), n[rule])
    is_missing = n.cumsum()[rule - 1] <= np.maximum(_STRAY_SHARE * expected, 1)
    return int(rule[is_missing & ((expected >= _LEAST_EXPECTED) | (rule == 1))].max(initial=0))
