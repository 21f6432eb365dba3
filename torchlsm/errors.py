"""The error for input that the user can correct."""

import math
from numbers import Integral
from typing import Any


class InputError(ValueError):
    """Data or options that cannot be used. The message names the cause and the way out."""


def check_whole(name: str, value: Any, least: int, most: float = math.inf) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        bounds = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise InputError(f"{name} must be a whole number {bounds}, not {value!r}.")


def check_seed(seed: Any) -> None:
    check_whole("seed", seed, 0, 2**63 - 1)


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        listed = f"{', '.join(choices[:-1])} or {choices[-1]}"
        raise InputError(f"{name} must be {listed}, not {value!r}.")
