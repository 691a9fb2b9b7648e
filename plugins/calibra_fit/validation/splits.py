"""Which observations each split of a validation holds out."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from calibra import Calendar, Indices, InputError, Mask, Observations, grouped, listed, time_in_words

By: TypeAlias = Literal["random", "time", "group", "condition"]
LONGEST = 1 / 3
"""The share to which a stretch is lengthened at most. Refits to fewer data would answer another question."""


@dataclass(frozen=True, eq=False)
class Splits:
    held: Mask
    """(splits, n)"""
    parts: list[str]
    """What each holds out, in words; none for random splits."""


def make_splits(seen: Observations, by: By, amount: float, most: int, rng: np.random.Generator) -> Splits:
    """At most so many splits, each of which holds out a share below 1, or a count."""
    if by == "random":
        return Splits(hold_out(seen, amount, most, rng), [])
    if by == "time":
        return _stretches(seen, amount, most)
    return _whole_parts(seen, by, amount, most, rng)


def _count(amount: float, total: int) -> int:
    """A share holds out one at least, and keeps one."""
    return int(amount) if amount >= 1 else min(max(round(amount * total), 1), total - 1)


def _combinations(total: int, count: int, most: int, rng: np.random.Generator) -> list[tuple[int, ...]]:
    """Distinct choices of `count` parts: all of them, or else some that take every part about equally often."""
    if math.comb(total, count) <= most:
        return list(itertools.combinations(range(total), count))
    chosen: set[tuple[int, ...]] = set()
    while len(chosen) < most:
        order = np.resize(rng.permutation(total), (math.ceil(total / count), count))
        chosen.update(map(tuple, np.sort(order[: most - len(chosen)]).tolist()))
    return sorted(chosen)


def _whole_parts(seen: Observations, by: By, amount: float, most: int, rng: np.random.Generator) -> Splits:
    """Of groups or conditions. An observation without one stays in."""
    labels = seen.group if by == "group" else [cell.condition for cell in seen.cell]
    members = {name: rows for name, rows in grouped(labels).items() if name and not seen.censored[rows].all()}
    names = list(members)
    if len(names) < 2:
        found = f"only the {by} {names[0]}" if names else f"no {by}s"
        raise InputError(
            f'validation.by is "{by}", but {seen.source} has {found}. '
            f'Name two or more in a {by} column, or set by = "time" or "random".'
        )
    count = _count(amount, len(names))
    if count >= len(names):
        raise InputError(
            f"validation.hold_out is {count}, but {seen.source} has only {len(names)} {by}s. "
            "Hold out fewer, or a share such as 0.2."
        )
    choices = [[names[k] for k in choice] for choice in _combinations(len(names), count, most, rng)]
    held = np.zeros((len(choices), len(seen)), bool)
    for split, choice in zip(held, choices, strict=True):
        split[np.concatenate([members[name] for name in choice])] = True
    return Splits(held, [listed(choice, most=4) for choice in choices])


def _time_lines(seen: Observations) -> list[tuple[Indices, Indices]]:
    """For each condition with two or more times: its rows that have one, and the rank of that time."""
    times, lines = np.array([cell.time for cell in seen.cell], dtype=float), []
    for every in map(np.array, grouped(cell.condition for cell in seen.cell).values()):
        rows = every[np.isfinite(times[every])]
        distinct, rank = np.unique(times[rows], return_inverse=True)
        if len(distinct) > 1:
            lines.append((rows, rank))
    return lines


def most_times(seen: Observations) -> int:
    """Of any one condition."""
    return max((int(rank.max()) + 1 for _, rank in _time_lines(seen)), default=0)


def _stretches(seen: Observations, amount: float, most: int) -> Splits:
    """Stretches that together cover the record. Each takes the same share of every condition's times."""
    total = most_times(seen)
    if not total:
        raise InputError(
            f'validation.by is "time", but no condition in {seen.source} has values at two or more times. '
            'Add a time column, or set by = "random".'
        )
    count = _count(amount, total)
    if count >= total:
        raise InputError(
            f"validation.hold_out is {count}, but {seen.source} has only {total} times. "
            "Hold out fewer, or a share such as 0.2."
        )
    share = amount if amount < 1 else count / total
    edges = np.linspace(0, 1, min(round(1 / share), total) + 1)
    spans = (
        np.c_[edges[:-1], edges[1:]] if 2 * count <= total else np.array([[0, count], [total - count, total]]) / total
    )
    spans = spans[np.linspace(len(spans) - 1, 0, min(most, len(spans))).round().astype(int)[::-1]]
    place = np.full(len(seen), np.nan)
    for rows, rank in _time_lines(seen):
        place[rows] = (rank + 0.5) / (rank.max() + 1)
    held = (place >= spans[:, :1]) & (place < spans[:, 1:])
    held = held[(held & (seen.censored == 0)).any(1)]
    if not len(held):
        raise InputError(f'validation.by is "time", but {seen.source} has only limits in the stretches. Remove by.')
    times = np.array([cell.time for cell in seen.cell], dtype=float)
    return Splits(held, [_period(times[split].min(), times[split].max(), seen.calendar) for split in held])


def _period(first: float, last: float, calendar: Calendar | None) -> str:
    ends = " to ".join(time_in_words(each, calendar) for each in dict.fromkeys([first, last]))
    return ends if calendar else f"time {ends}"


def hold_out(observations: Observations, amount: float, splits: int, rng: np.random.Generator) -> Mask:
    """(splits, n) observations at random: a share below 1, or a count, of each group.

    Without a group, an observation goes by its condition. Censored ones have no error to report, so they stay in.
    """
    groups = [group or cell.condition for group, cell in zip(observations.group, observations.cell, strict=True)]
    measured = np.flatnonzero(observations.censored == 0).tolist()
    sizes = Counter(groups[i] for i in measured)
    members: dict[str | None, list[int]] = {}
    for i in measured:
        members.setdefault(groups[i] if sizes[groups[i]] > 1 else None, []).append(i)

    held = np.zeros((splits, len(observations)), bool)
    for group, rows in members.items():
        if len(rows) == 1:
            continue
        count = _count(amount, len(rows))
        if count >= len(rows):
            place = observations.source if group is None else f"group {group} of {observations.source}"
            raise InputError(
                f"validation.hold_out is {count}, but {place} has only {len(rows)} measured values. "
                "Hold out fewer, or a share such as 0.2."
            )
        for split in held:
            split[rng.choice(rows, count, replace=False)] = True
    if not held.any():
        raise InputError(f"validation needs at least 2 measured values in {observations.source}. Remove [validation].")
    return held
