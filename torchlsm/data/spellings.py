"""One label for each person, however a phone number is spelled."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable

import pandas as pd

from torchlsm.data.wording import examples
from torchlsm.errors import InputError

_PHONE = r"(?!\d{1,3}(?:\.\d{1,3}){3}$)\(?\+?\s*\d[\d\s()./\-‐‑–]{6,}"  # but not an IP address
_NOT_DIALLED = re.compile(r"\(0\)|\D")
_FEWEST_DIGITS = 7


def respell(labels: pd.Index, phone_region: str | None) -> pd.Index:
    """Full phone numbers as +393331234567, given a region; every other label unchanged."""
    if phone_region is None:
        return labels
    import phonenumbers

    region = phone_region.upper()
    if region not in phonenumbers.SUPPORTED_REGIONS:
        raise InputError(
            f"{phone_region!r} is not a phone_region; give a country code such as 'IT' or 'GB'."
        )

    def international(label: str) -> str:
        try:
            number = phonenumbers.parse(label, region)
        except phonenumbers.NumberParseException:
            return label
        verdict = phonenumbers.is_possible_number_with_reason(number)
        if verdict != phonenumbers.ValidationResult.IS_POSSIBLE:
            return label
        return phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164)

    changes = {label: international(label) for label in _phone_numbers(labels.unique())}
    return pd.Index([changes.get(label, label) for label in labels], dtype=object)


def check_intact(labels: pd.Index, origin_of: Callable[[str], str] | None = None) -> None:
    """Refuse labels that were damaged on the way here."""

    def where(damaged: pd.Index) -> str:
        return f" in {origin_of(damaged[0])}" if origin_of else ""

    if len(rounded := labels[labels.str.fullmatch(r"\+?\d([.,]\d+)?[eE]\+\d+")]):
        raise InputError(
            f"A spreadsheet has destroyed the digits of {examples(rounded)}{where(rounded)}; "
            "export the data again with the numbers formatted as text."
        )
    if len(broken := labels[labels.str.contains("\n", regex=False)]):
        raise InputError(
            f"The label {broken[0][:40]!r}{where(broken)} runs over several lines; "
            "look for an unclosed quote."
        )


def check_one_spelling(labels: pd.Index) -> None:
    """Refuse labels that look like one phone number written in several ways."""
    digits = {
        label: _NOT_DIALLED.sub("", label).lstrip("0") for label in _phone_numbers(labels.unique())
    }
    international = [label for label in digits if label.startswith(("+", "00", "(+", "(00"))]
    national = {digits[label] for label in digits.keys() - international}
    for label in international:
        # The region is unknown, so try each length of country code against the national numbers.
        rests = (digits[label][code_length:].lstrip("0") for code_length in (1, 2, 3))
        digits[label] = next((rest for rest in rests if rest in national), digits[label])
    clashes = [d for d, n in Counter(digits.values()).items() if n > 1 and len(d) >= _FEWEST_DIGITS]
    if clashes:
        first = min(clashes)
        spellings = sorted(label for label in digits if digits[label] == first)
        raise InputError(
            f"{examples(spellings, 5)} look like one phone number; to merge such spellings, "
            "name the country with the phone_region option, such as 'IT'."
        )


def lookalike_notes(labels: pd.Index) -> list[str]:
    """A warning about labels that a reader would take for the same."""
    folded = pd.Series(
        ["".join(unicodedata.normalize("NFKC", label).casefold().split()) for label in labels],
        labels,
    )
    alike = folded[folded.duplicated(keep=False)].sort_values(kind="stable").index
    note = "Labels that differ only in case or spacing were kept as different nodes"
    return [f"{note}: {examples(alike, 4)}."] if len(alike) else []


def _phone_numbers(labels: pd.Index) -> pd.Index:
    return labels[labels.str.fullmatch(_PHONE)]
