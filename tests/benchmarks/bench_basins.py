"""What a whole default fit costs until it stops, and how often it stops with a wrong answer."""

import numpy as np
import problems
from fit_methods import DESCENTS, NEAR, peer_fit, whole_fit
from problems import edges, hard
from rows import Row

ONE_BASIN = ("Chwirut2", "drug", "virus", "culture", "pathway", "network")
"""The held-out problems without cycles or poles."""
RUNS_PER_AXIS = 250
"""The peers get calibra's default budget."""
AGREEING = 3
"""A peer has no rule for ending its restarts, so it stops once so many descents have reached its best fit."""


def is_right(ending):
    return ending.gap <= NEAR


def runs_for_a_right_answer(endings):
    """The runs of wrong fits are paid for too."""
    return sum(each.runs for each in endings) / max(sum(map(is_right, endings)), 1)


def overall(by_problem):
    return float(np.exp(np.mean([np.log(runs_for_a_right_answer(each)) for each in by_problem.values()])))


def shares(by_problem):
    """Of all fits: those that are right, and those that are wrong though they stopped by themselves."""
    endings = [ending for each in by_problem.values() for ending in each]
    return np.mean([(is_right(each), each.converged and not is_right(each)) for each in endings], axis=0)


def size(name):
    return len(problems.case(name, 0).space)


def show(found):
    print("\n| problem | d |", " | ".join(found), "|\n|" + "---|" * (len(found) + 2))
    for name in found["calibra"]:
        cells = [
            f"{np.median([each.runs for each in endings[name]]):g} ({sum(map(is_right, endings[name]))})"
            for endings in found.values()
        ]
        print(f"| {name} | {size(name)} |", " | ".join(cells), "|", flush=True)


def fits(names, seeds):
    """Each method's endings, by problem."""
    found = {"calibra": {name: [whole_fit(problems.case(name, seed), seed)[0] for seed in seeds] for name in names}}
    for peer in DESCENTS:
        found[peer] = {
            name: [peer_fit(peer, name, seed, RUNS_PER_AXIS * size(name), AGREEING) for seed in seeds] for name in names
        }
    show(found)
    return found


def beside_peers(label, found):
    ours = found["calibra"]
    right, wrong = shares(ours)
    yield Row(f"{label}: share right", right, target="0.9", met=right >= 0.9)
    yield Row(f"{label}: share wrong and converged", wrong, target="0.02", met=wrong <= 0.02)
    for peer in DESCENTS:
        right, wrong = shares(found[peer])
        described = f"{peer}: {right:.0%} right, {wrong:.0%} stopped wrong"
        yield Row(f"{label}: runs for a right answer", overall(ours), described, overall(found[peer]))


def beyond_the_first_hit(label, ours):
    ratios = {
        name: np.median([(each.runs - 2 * size(name)) / min(each.first_hit, each.runs) for each in endings])
        for name, endings in ours.items()
    }
    print(f"\n{label}:", ", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios.items()), flush=True)
    ratio = float(np.exp(np.log(list(ratios.values())).mean()))
    return Row(f"{label}: runs less 2d, over the first hit", ratio, target="1.5", met=ratio <= 1.5)


def at_edges(seeds):
    for dimensions, shapes in ((1, edges.SHAPES[:1]), (4, edges.SHAPES)):
        found = [whole_fit(edges.edge(shape, dimensions, seed), seed) for shape in shapes for seed in seeds]
        right, told = sum(is_right(each) for each, _ in found), sum("failed runs" in checks for _, checks in found)
        measure = f"an edge, d = {dimensions}: failed runs; of {len(found)} fits {right} right, {told} warned"
        yield Row(measure, np.median([each.failed for each, _ in found]))


def measure(quick):
    def seeds(count, first=0):
        return range(first, first + (1 if quick else count))

    yield from beside_peers("many basins", fits(hard.MANY_HELD_OUT, seeds(10)))
    # The search was developed on these two and on the edges, with earlier seeds.
    yield from beside_peers("Eckerle4 and ENSO", fits(problems.SEARCH_TRIED, seeds(8, first=100)))
    for label, names in (("one basin", ONE_BASIN), ("large residuals", hard.LARGE_HELD_OUT)):
        found = fits(names, seeds(5))
        yield from beside_peers(label, found)
        yield beyond_the_first_hit(label, found["calibra"])
    yield from at_edges(seeds(4, first=100))
