"""One label for each person, however a phone number is spelled."""

import unicodedata
from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from torchlsm.data.readers.arrow_labels import as_arrow, matching
from torchlsm.data.wording import examples
from torchlsm.errors import InputError

_PHONE = r"\(?\+?[\s\pZ]*\p{Nd}[\p{Nd}\s\pZ()./\-‐‑–]{6,}"
_IP_ADDRESS = r"\d{1,3}(\.\d{1,3}){3}"
_NOT_DIALLED = r"\(0\)|\P{Nd}"
_INTERNATIONAL = r"(?s)\(?(\+|00).*"
_SPREADSHEET_ERROR = r"#(N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|#{3,})"
_FEWEST_DIGITS = 7
_FEWEST_WITH_CODE = 11  # a shorter number is not taken to start with a country code


class Speller:
    """Writes full phone numbers as +393331234567, given a region; other labels stay as they are.

    A number that cannot exist in the region gains a country code only from another label.
    """

    def __init__(self, phone_region: str | None) -> None:
        self.region = phone_region and phone_region.upper()
        self._keys: dict[str, str] = {}
        self._written: set[str] = set()  # the keys that some label spells with a country code
        self._doubtful: dict[str, str] = {}  # the digits of each key that is no valid number
        self._abroad: dict[str, str] = {}  # the key of each foreign number, by its national digits
        if self.region is not None:
            import phonenumbers

            if self.region not in phonenumbers.SUPPORTED_REGIONS:
                raise InputError(
                    f"{phone_region!r} is not a phone_region; give a country code such as 'IT' "
                    "or 'GB'."
                )

    def respell(self, labels: pd.Index) -> pd.Index:
        return self.labels(self.keys(labels))

    def keys(self, labels: pd.Index) -> pd.Index:
        """Equal for all spellings of a number."""
        if self.region is None:
            return labels
        numbers = (distinct := labels.unique())[is_phone_number(distinct)]
        has_code = matching(numbers, _INTERNATIONAL)
        for is_written, group in ((True, numbers[has_code]), (False, numbers[~has_code])):
            self._keys |= {one: self._key(one) for one in group if one not in self._keys}
            self._written.update(self._keys[one] for one in group if is_written)
        return pd.Index([self._keys.get(label, label) for label in labels], dtype=object)

    def labels(self, keys: pd.Index) -> pd.Index:
        """The label of each key, once every list that is to be matched has had its keys made."""
        invented = {
            key: self._abroad.get(digits.lstrip("0"), digits if key.startswith("+") else key)
            for key, digits in self._doubtful.items()
            if key not in self._written
        }
        return (
            pd.Index([invented.get(key, key) for key in keys], dtype=object) if invented else keys
        )

    def _key(self, label: str) -> str:
        import phonenumbers

        digits = phonenumbers.normalize_digits_only(label)
        may_lack_plus = len(digits) >= _FEWEST_WITH_CODE and not label.startswith(("+", "0"))
        if may_lack_plus and f"+{digits}" in self._written:
            return f"+{digits}"
        key, is_valid = _parsed(label, self.region)
        if not is_valid and may_lack_plus and (foreign := _parsed(f"+{digits}", None))[1]:
            key, is_valid = foreign
        key = key or label
        if not is_valid:
            self._doubtful[key] = min(digits, self._doubtful.get(key, digits))
        elif not key.startswith(f"+{phonenumbers.country_code_for_region(str(self.region))}"):
            self._abroad[str(phonenumbers.parse(key).national_number)] = key
        return key


def _parsed(label: str, region: str | None) -> tuple[str, bool]:
    """The number in full, or nothing if its length is impossible; and whether it is valid."""
    import phonenumbers

    try:
        number = phonenumbers.parse(label, region)
    except phonenumbers.NumberParseException:
        return "", False
    verdict = phonenumbers.is_possible_number_with_reason(number)
    if verdict != phonenumbers.ValidationResult.IS_POSSIBLE:
        return "", False
    full = phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164)
    return full, phonenumbers.is_valid_number(number)


def check_intact(labels: pd.Index, origin_of: Callable[[str], str] | None = None) -> None:
    """Refuse labels that were damaged on the way here."""

    def where(damaged: pd.Index) -> str:
        return f" in {origin_of(damaged[0])}" if origin_of else ""

    if len(rounded := labels[matching(labels, r"\+?\d([.,]\d+)?[eE]\+\d+")]):
        raise InputError(
            f"A spreadsheet has destroyed the digits of {examples(rounded)}{where(rounded)}; "
            "export the data again with the numbers formatted as text."
        )
    if len(lost := labels[matching(labels, _SPREADSHEET_ERROR)]):
        raise InputError(
            f"A spreadsheet has put its error {lost[0]!r} in place of a label{where(lost)}; "
            f"restore the label, or leave out those rows with exclude=[{lost[0]!r}]."
        )
    if len(broken := labels[matching(labels, r"(?s).*\n.*")]):
        raise InputError(
            f"The label {broken[0][:40]!r}{where(broken)} runs over several lines; "
            "look for an unclosed quote."
        )


def check_one_spelling(labels: pd.Index) -> None:
    """Refuse distinct labels that look like one phone number written in several ways."""
    numbers = labels[is_phone_number(labels)]
    dialled = pc.utf8_ltrim(pc.replace_substring_regex(as_arrow(numbers), _NOT_DIALLED, ""), "0")
    is_international = matching(numbers, _INTERNATIONAL)
    digits, national = dialled, dialled.filter(~is_international)
    lengths = np.asarray(pc.utf8_length(dialled))
    # Exports drop the plus. Among many ids some end in others by chance, so these are verified.
    may_lack_plus = ~is_international & (lengths >= _FEWEST_WITH_CODE)
    may_lack_plus &= lengths > lengths[~is_international].min(initial=99)
    # The region is unknown, so try each length of country code against the national numbers.
    for code_length in (3, 2, 1) if (is_international | may_lack_plus).any() else ():
        rest = pc.utf8_ltrim(pc.utf8_slice_codeunits(dialled, code_length), "0")
        is_known = np.array(pc.is_in(rest, national))
        for k in np.flatnonzero(is_known & may_lack_plus):
            is_known[k] = _has_code(dialled[k].as_py(), code_length)
        digits = pc.if_else(is_known & (is_international | may_lack_plus), rest, digits)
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
    is_plain = matching(labels, "[a-z0-9+@._-]*")  # most are, and need no folding
    rest = labels[~is_plain]
    folded = ["".join(unicodedata.normalize("NFKC", label).casefold().split()) for label in rest]
    plain = labels[is_plain & labels.isin(folded)]
    forms = pd.Series([*folded, *plain], rest.append(plain), object)
    alike = forms[forms.duplicated(keep=False)].sort_values(kind="stable").index
    if alike.empty:
        return []
    note = "Labels that differ only in case or spacing were kept as different nodes"
    return [f"{note}: {examples(alike, 4)}."]


def is_phone_number(labels: pd.Index) -> np.ndarray:
    return matching(labels, _PHONE) & ~matching(labels, _IP_ADDRESS)


def _has_code(digits: str, code_length: int) -> bool:
    """Whether it is a valid number whose country code has this length."""
    from phonenumbers import COUNTRY_CODE_TO_REGION_CODE

    code = int(digits[:code_length])
    return code in COUNTRY_CODE_TO_REGION_CODE and _parsed(f"+{digits}", None)[1]
