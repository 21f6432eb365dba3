"""One label for each person, however a phone number is spelled."""

import unicodedata
from collections.abc import Callable

import pandas as pd
import pyarrow.compute as pc

from torchlsm.data.labels import as_arrow, matching
from torchlsm.data.wording import examples
from torchlsm.errors import InputError

_PHONE = r"\(?\+?[\s\pZ]*\p{Nd}[\p{Nd}\s\pZ()./\-‐‑–]{6,}"
_IP_ADDRESS = r"\d{1,3}(\.\d{1,3}){3}"
_NOT_DIALLED = r"\(0\)|\P{Nd}"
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

    if len(rounded := labels[matching(labels, r"\+?\d([.,]\d+)?[eE]\+\d+")]):
        raise InputError(
            f"A spreadsheet has destroyed the digits of {examples(rounded)}{where(rounded)}; "
            "export the data again with the numbers formatted as text."
        )
    if len(broken := labels[matching(labels, r"(?s).*\n.*")]):
        raise InputError(
            f"The label {broken[0][:40]!r}{where(broken)} runs over several lines; "
            "look for an unclosed quote."
        )


def check_one_spelling(labels: pd.Index) -> None:
    """Refuse distinct labels that look like one phone number written in several ways."""
    numbers = _phone_numbers(labels)
    dialled = pc.utf8_ltrim(pc.replace_substring_regex(as_arrow(numbers), _NOT_DIALLED, ""), "0")
    is_international = matching(numbers, r"(?s)\(?(\+|00).*")
    digits, national = dialled, dialled.filter(~is_international)
    # The region is unknown, so try each length of country code against the national numbers.
    for code_length in (3, 2, 1) if is_international.any() else ():
        rest = pc.utf8_ltrim(pc.utf8_slice_codeunits(dialled, code_length), "0")
        digits = pc.if_else(pc.and_(is_international, pc.is_in(rest, national)), rest, digits)
    distinct, n_spellings = pc.value_counts(digits).flatten()
    repeated = distinct.filter(pc.greater(n_spellings, 1)).to_pylist()
    if clashes := [number for number in repeated if len(number) >= _FEWEST_DIGITS]:
        spellings = sorted(numbers[pc.equal(digits, min(clashes)).to_numpy(False)])
        raise InputError(
            f"{examples(spellings, 5)} look like one phone number; to merge such spellings, "
            "name the country with the phone_region option, such as 'IT'."
        )


def lookalike_notes(labels: pd.Index) -> list[str]:
    """A warning about labels that a reader would take for the same."""
    folded = [
        "".join(unicodedata.normalize("NFKC", label).casefold().split())
        for label in labels.tolist()
    ]
    if len(set(folded)) == len(folded):
        return []
    forms = pd.Series(folded, labels)
    alike = forms[forms.duplicated(keep=False)].sort_values(kind="stable").index
    note = "Labels that differ only in case or spacing were kept as different nodes"
    return [f"{note}: {examples(alike, 4)}."]


def _phone_numbers(labels: pd.Index) -> pd.Index:
    return labels[matching(labels, _PHONE) & ~matching(labels, _IP_ADDRESS)]
