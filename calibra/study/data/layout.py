"""What each column of a table of measurements means."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import NoReturn

from calibra.core.values import InputError
from calibra.tables import Table
from calibra.tables.dates import is_clock, is_date
from calibra.tables.numerals import BLANKS, is_number
from calibra.tables.table import as_text, keyword

_ROLES = {"output": "output", "observable": "output", "time": "time", "condition": "condition", "group": "group"}
KEYWORDS = (*_ROLES, "value", "sd")
_TIME = re.compile(r"(second|minute|hour|day|week|month|year)s?|time[ _/]+(in )?\w{1,7}|time ?points?|times")
_DATE = re.compile(r"date|date[ _/]?time|time ?stamp")
_SD = r"sd|s\.d\.|std|st[d.]? ?dev\.?|standard deviation"
_SD_OF = re.compile(rf"(.+?)[ _.(]+(?:{_SD})\)?|(?:{_SD})[ _.(]+(.+?)\)?", re.IGNORECASE)
_OTHER_ERRORS = ("se", "sem", "stderr", "standard error", "error", "err", "uncertainty", "cv", "variance")
_REPLICATE = r"(rep|replicate)[ _.]?\d+"
_BRACKETS = re.compile(r"[(\[]([^()\[\]]*)[)\]]")
_WIDE_BRACKETS = str.maketrans("（）［］", "()[]")
_LOG_SCALE = ("log", "ln")
"""An sd is on the likelihood's scale, so it may be marked thus beside values in any unit."""
# What sets out to be a value: "12 mg" or "#DIV/0!" is then refused, where a remark or a date is passed over.
_ATTEMPT = re.compile(r"[<>≤≥＜＞=]|#[A-Z]|[~(]?[-−+]?([.,]?\d(?!\d*[-/:]\d)|inf$)")
_LABELS = re.compile(r"rep|replicate|id|subject|.+[ _]id|notes?|comments?|remarks?|units?|date|unnamed: 0")


@dataclass(frozen=True)
class Values:
    """A column of measured values, and what its name says about them."""

    column: int
    output: str | None = None
    condition: str | None = None
    time: float | None = None
    sd: int | None = None
    """The column of their noise."""


@dataclass(frozen=True)
class Layout:
    """The columns of values, and the positions of those that describe each row."""

    values: list[Values]
    roles: dict[str, int]
    """Any of output, time, time of day, condition, group and unit."""


def match_name(name: str, known: Collection[str]) -> str | None:
    """The known name that this is, in whatever letter case."""
    alike = [name] if name in known else [each for each in known if each.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else None


def find_layout(
    table: Table,
    conditions: Collection[str],
    *,
    renamed: Mapping[str, str],
    ignored: Collection[str],
    output: str | None,
    choosing: Collection[int],
    units: Sequence[str],
    has_origin: bool,
) -> Layout:
    """The layout of a long table, which names the output in a column, or of a wide one, which has a column each.

    The columns for `choosing` rows hold no values. `units` are what stands under each name.
    """
    names = {j: name.translate(_WIDE_BRACKETS) for j, name in enumerate(table.names)}
    for old, new in [*renamed.items(), *((name, None) for name in ignored)]:
        for j in [j for j, name in enumerate(table.names) if name == old] or [table.position(old)]:
            if new is None:
                names.pop(j, None)
            else:
                names[j] = new
    if all(map(is_number, table.names)):
        _refuse(table, "there are no column names. Add a row of them, such as: output,time,value")
    roles: dict[str, int] = {}
    # An output may itself be called output.
    has_values = any(keyword(name) == "value" for name in names.values())
    for j, name in list(names.items()):
        role = _ROLES.get(keyword(name))
        if role and (role != "output" or has_values or not all(map(is_number, filter(None, table.columns[j])))):
            if roles.setdefault(role, j) != j:
                _refuse(table, f"{table.names[roles[role]]} and {table.names[j]} both give the {role}. Keep one.")
            del names[j]
    long = "output" in roles or output is not None
    if "output" in roles and output is not None:
        _refuse(table, "a column names the outputs. Remove the key output from [data].")
    for j, name in list(names.items()):
        if keyword(name) in ("unit", "units") and long:
            roles["unit"] = j
        leads = long or j == min(names)
        if "time" not in roles and leads and (_TIME.fullmatch(keyword(name)) or name.split(" (")[0] == "t"):
            roles["time"] = j
            del names[j]
    _find_dates(table, names, roles, wants_dates=has_origin)
    names = {j: name for j, name in names.items() if j not in choosing}
    values = _long(table, names, conditions, output, roles) if long else _wide(table, names)
    if not values and len(table):
        _refuse(
            table,
            f"none of {', '.join(table.names[:12])} is a column of values. Use the columns output and value, "
            "or a column of numbers for each output, separated by commas, semicolons or tabs.",
        )
    _check_units(table, {j: _with_unit(name, units[j]) for j, name in names.items()}, values)
    return Layout(values, roles)


def _find_dates(table: Table, names: dict[int, str], roles: dict[str, int], *, wants_dates: bool) -> None:
    """Give the time to a column of dates, unless numbers have it, and the time of day to clock times beside it."""
    dated = [j for j in names if table.holds_dates(j)]
    dated = [j for j in dated if _DATE.fullmatch(keyword(names[j]))] or dated
    time = roles.get("time")
    first = "" if time is None else table.first_entry(time)
    for j in (j for j in names if time is None and not dated and _DATE.fullmatch(keyword(names[j]))):
        if wants_dates and is_number(number := table.first_entry(j)):
            remedy = "In the spreadsheet, format the column as dates; or write them as 2020-12-31."
            table.refuse(table.columns[j].index(number), j, f"is a number, and no date. {remedy}")
    if len(dated) == 1 and (first == "" or is_clock(first)):
        if time is not None:
            roles["time of day"] = time
        roles["time"] = dated[0]
        del names[dated[0]]
    if "time" in roles and "time of day" not in roles and table.holds_dates(roles["time"]):
        beside = roles["time"] + 1
        if beside in names and is_clock(table.first_entry(beside)):
            roles["time of day"] = beside
            del names[beside]


def _with_unit(name: str, unit: str) -> str:
    is_own = unit and not _BRACKETS.search(name) and not re.fullmatch(r"\d+[sdn]", unit) and unit not in BLANKS
    return f"{name} ({unit.strip('()[]')})" if is_own else name


def _refuse(table: Table, because: str) -> NoReturn:
    raise InputError(f"{table.source}, row {table.header_row}: {because}")


def _leave_out(name: str) -> str:
    return f'or add ignore = ["{name}"] under [data].'


def _unit(name: str, output: str | None) -> str:
    """What stands in a column's brackets, unless it names the output, an sd or a replicate."""
    inside = [each.strip() for each in _BRACKETS.findall(name)]
    own = [output, *_BRACKETS.findall(output or "")]
    kept = [each for each in inside if each not in own and not re.fullmatch(f"{_SD}|{_REPLICATE}", each.casefold())]
    return unicodedata.normalize("NFKC", "".join(kept)).replace(" ", "")


def _check_units(table: Table, names: Mapping[int, str], values: list[Values]) -> None:
    """Units are dropped, so the columns that make up one output, and their noise, must all have the same."""
    first: dict[str | None, int] = {}
    for each in values:
        if each.condition is not None or each.time is not None:
            continue  # Its name is a condition or a time, whatever brackets that has.
        other = first.setdefault(each.output, each.column)
        unit, name = _unit(names[each.column], each.output), table.names[each.column]
        if unit != _unit(names[other], each.output):
            _refuse(
                table,
                f"{table.names[other]} and {name} differ in their brackets, so they may not be replicates. "
                "If they are, give them one unit and one name; if they are two outputs, name them apart; "
                + _leave_out(name),
            )
        noise = "" if each.sd is None else _unit(names[each.sd], each.output)
        if each.sd is not None and noise not in ("", unit, *_LOG_SCALE) and (unit or "%" in noise):
            _refuse(
                table,
                f"{table.names[each.sd]} is not in the unit of {name}. Convert it and name it so, "
                + _leave_out(table.names[each.sd]),
            )


def _long(
    table: Table, names: dict[int, str], conditions: Collection[str], output: str | None, roles: Collection[str]
) -> list[Values]:
    keys = {j: keyword(name) for j, name in names.items()}
    replicates = rf"(value|measurement)s?([ _.]?\d+)?|{_REPLICATE}"
    values = [Values(j, output) for j, key in keys.items() if re.fullmatch(replicates, key)]
    if not values and "condition" not in roles:
        matched = {j: match_name(name, conditions) for j, name in names.items()}
        values = [Values(j, output, condition=condition) for j, condition in matched.items() if condition]
    if not values and "time" not in roles:
        values = [Values(j, output, time=table.number(0, j, name)) for j, name in names.items() if is_number(name)]
    noise = [j for j, key in keys.items() if re.fullmatch(rf"{_SD}|sigma", key)]
    if len(noise) > 1:
        _refuse(table, "several columns give an sd. Keep one, with a row for each value.")
    spread_out = any(each.condition is not None or each.time is not None for each in values)
    missing = [name for name in ("condition", "group", "time") if name not in roles]
    for j in sorted(names.keys() - {*noise, *(each.column for each in values)}):
        name = table.names[j]
        if not noise and (keys[j] in _OTHER_ERRORS or _SD_OF.fullmatch(names[j])):
            _refuse(table, f"is {name} the noise of each value? If so, rename it sd; {_leave_out(name)}")
        for close in get_close_matches(keys[j], missing, n=1, cutoff=0.8):
            _refuse(table, f"is {name} the {close}? If so, rename it {close}; {_leave_out(name)}")
        if spread_out and _holds_values(table, j) and not _LABELS.fullmatch(keys[j]):
            _refuse(
                table,
                f"{name} is neither a condition nor a time, as its neighbours are. Correct it, {_leave_out(name)}",
            )
    return [replace(each, sd=noise[0]) for each in values] if noise else values


def sets_out_as_value(text: str) -> bool:
    return _ATTEMPT.match(text) is not None and not is_date(text)


def _holds_values(table: Table, column: int) -> bool:
    return not table.holds_dates(column) and any(sets_out_as_value(as_text(each)) for each in table.columns[column])


def _output_name(name: str) -> str:
    """Without a unit or a replicate's number. The space keeps names such as x[0] whole."""
    name = re.sub(r"\s+[(\[][^()\[\]]*[)\]]$", "", name)
    return re.sub(rf"[ _.]{_REPLICATE}$", "", name, flags=re.IGNORECASE)


def _wide(table: Table, names: dict[int, str]) -> list[Values]:
    outputs = {j: _output_name(name) for j, name in names.items()}
    values: dict[int, Values] = {}
    noise: dict[int, list[int]] = {}
    for j, name in names.items():
        of = _SD_OF.fullmatch(name) if name.casefold().endswith("(sd)") else _SD_OF.fullmatch(outputs[j])
        owner = of and match_name(_output_name(of[1] or of[2]), {each for k, each in outputs.items() if k != j})
        if owner:
            noise[j] = [k for k, output in outputs.items() if output == owner and k != j]
        elif re.fullmatch(_SD, keyword(name)):
            noise[j] = list(values)[-1:]
        elif _holds_values(table, j) and not _LABELS.fullmatch(keyword(name)):
            values[j] = Values(j, outputs[j])
    plain = [j for j in noise if re.fullmatch(_SD, keyword(names[j]))]
    if len(plain) == 1 and len({each.output for each in values.values()}) == 1:
        noise[plain[0]] = list(values)
    elif any(not noise[j] for j in plain) or (len(plain) == 1 and plain[0] > max(values, default=0)):
        _refuse(table, "it is not clear whose noise the column sd is. Name it after its output, as in size_sd.")
    for j, owners in noise.items():
        for k in owners:
            # Replicates may each be followed by their own sd.
            if k in values and (values[k].sd or 0) <= k and (values[k].sd is None or k < j):
                values[k] = replace(values[k], sd=j)
    return list(values.values())
