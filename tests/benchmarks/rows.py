"""One line of the benchmark table."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """calibra's figure beside a peer's. Less is better, so a ratio above 1 is a win.

    A figure that has no peer, such as a coverage, leaves `peer` out and says in `met` whether it is on target.
    """

    measure: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    target: str = ""
    met: bool | None = None

    def markdown(self):
        theirs, ratio = ("", "")
        if self.theirs is not None:
            theirs, ratio = f"{self.theirs:.3g}", f"{self.theirs / self.ours:.2f}" if self.ours else ""
        verdict = {True: "met", False: "**missed**", None: ""}[None if self.met is None else bool(self.met)]
        return f"| {self.measure} | {self.ours:.3g} | {self.peer} | {theirs} | {ratio} | {self.target} | {verdict} |"
