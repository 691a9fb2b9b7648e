"""Numbers in text, whose points and commas may mark decimals or thousands."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

Entry: TypeAlias = str | float
"""What a table's cell holds. A blank one holds ""."""
Mark: TypeAlias = Literal[".", ","]

BLANKS = frozenset({"", "na", "n/a", "nan", "#n/a", "null", "none", "-", "–", "—", "."})
_OTHER: dict[Mark, Mark] = {".": ",", ",": "."}
_FORMS = {
    mark: re.compile(
        rf"[-+]?((\d+|[1-9]\d{{0,2}}([{other} '’]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eEdD][-+]?\d+)?"
        rf"|[-+]?(?i:inf|infinity)"
    )
    for mark, other in _OTHER.items()
}
_PADDED_CODES: dict[str, Mark] = {"-999.000": ".", "-999,000": ","}
"""The usual code for a missing value, in a file with three decimals. Minus 999 thousand is far less likely."""
_TYPOGRAPHY = str.maketrans("−–\u00a0\u2009\u202f．，", "--   .,")
_PLAIN = {mark: str.maketrans(f"{mark}dD", ".ee", f"{other} '’") for mark, other in _OTHER.items()}


def readings(text: str) -> dict[Mark, float]:
    """The number that the text means under each decimal mark that it allows."""
    text = text.translate(_TYPOGRAPHY)
    return {mark: float(text.translate(_PLAIN[mark])) for mark, form in _FORMS.items() if form.fullmatch(text)}


def is_number(entry: Entry) -> bool:
    """Whether the entry is a number under either mark."""
    return not isinstance(entry, str) or bool(readings(entry))


@dataclass(frozen=True)
class Notation:
    """How one table writes numbers such as 1,234 and 1.234, which could mean two things."""

    with_comma: Mark | None
    """The decimal mark under which to read 1,234; None if the table does not tell."""
    with_point: Mark | None

    @classmethod
    def infer(cls, texts: Iterable[str], separator: str) -> "Notation":
        """The notation that the table's other numbers show."""
        texts = set(texts)
        if separator != ";" and not any("," in text for text in texts):
            return cls(None, ".")
        shown: set[Mark] = set()
        grouped_by_points = False
        for text in texts:
            if len(marks := readings(text.lstrip("<>≤≥= "))) == 1:
                shown.update(marks)
                grouped_by_points |= "," in marks and "." in text
            elif text in _PADDED_CODES:
                shown.add(_PADDED_CODES[text])
        if shown == {","}:
            return cls(",", "," if grouped_by_points else None)
        if shown == {"."}:
            return cls(None if separator == ";" else ".", ".")
        return cls(None, None if shown or separator == ";" else ".")

    def read(self, text: str) -> float:
        """The number, or NaN for a blank. A `ValueError` says why there is none."""
        if self.with_point == "." and "_" not in text:
            try:
                return float(text)
            except ValueError:
                pass
        if text.casefold() in BLANKS:
            return float("nan")
        found = readings(text)
        if not found:
            raise ValueError("is not a number. Write a plain number, such as -1250.5 or 3e-4.")
        if len(set(found.values())) == 1:
            return next(iter(found.values()))
        if mark := self.with_comma if "," in text else self.with_point:
            return found[mark]
        raise ValueError(
            f"could mean {min(found.values(), key=abs):g} or {max(found.values(), key=abs):g}. "
            "Save the file with decimal points and no thousands marks, "
            'or, for measurements, set decimal = "," or "." under [data].'
        )
