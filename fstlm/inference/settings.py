"""How wide a search is."""

from dataclasses import dataclass
from numbers import Real

from fstlm.errors import Error, whole_number

DEFAULT_THRESHOLD = 1e-3


@dataclass(frozen=True)
class Settings:
    threshold: float = DEFAULT_THRESHOLD
    max_hypotheses: int | None = None
    seed: int | None = None
    merge: bool = True  # whether a seeded search merges; a benchmark measures what that gains
    runs: int = 1  # how many runs are averaged, including this one
    max_error: float | None = None  # in bits

    @property
    def exact(self) -> bool:
        return self.threshold == 0 and self.max_hypotheses is None

    def override(
        self, threshold: float | None, max_hypotheses: int | None, seed: int | None
    ) -> "Settings":
        """Returns these settings, with each argument that is not None checked and put in place."""
        return Settings(
            self.threshold if threshold is None else _fraction("threshold", threshold),
            self.max_hypotheses
            if max_hypotheses is None
            else whole_number("max_hypotheses", max_hypotheses, least=1),
            self.seed if seed is None else whole_number("seed", seed, least=0),
        )


def _fraction(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise Error(f"{name}={value!r:.60} must be a number from 0 to 1")
    return float(value)
