"""The sources of starts take turns, by what each has paid on this problem."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from calibra_search.restarts.misfits import WINDOWS
from calibra_search.restarts.tuning import TUNING

MISFITS = {"early times": list(WINDOWS), "running sums": ["sums"], "logarithms": ["logs"]}
"""The easier misfits that a source's descents follow first."""


@dataclass
class Sources:
    """What is stored of them."""

    tries: dict[str, int] = field(default_factory=dict)
    rewards: dict[str, float] = field(default_factory=dict)
    current: str | None = None
    """The one that is exploring for the next descent."""

    def choose(self, suitable: Iterable[str]) -> str:
        """The one with the highest mean reward, counting a hopeful first."""
        hopes = dict(TUNING.first_hopes)
        self.current = max(
            suitable, key=lambda name: (hopes[name] + self.rewards.get(name, 0)) / (1 + self.tries.get(name, 0))
        )
        return self.current

    def end_turn(self) -> None:
        if self.current is not None:
            self.tries = self.tries | {self.current: self.tries.get(self.current, 0) + 1}
        self.current = None

    def reward(self, name: str, amount: float) -> None:
        self.rewards = self.rewards | {name: self.rewards.get(name, 0) + amount}
