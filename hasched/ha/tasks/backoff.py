"""When to send a call again. Mesos drops calls, so one is repeated until its effect is seen."""

from dataclasses import dataclass

FIRST_REPEAT_S = 2.0
LAST_REPEAT_S = 30.0


@dataclass(slots=True)
class Backoff:
    next_at: float
    gap_s: float = FIRST_REPEAT_S
    last_at: float = 0.0

    def is_due(self, now: float, longest_gap_s: float = LAST_REPEAT_S) -> bool:
        """Whether to send the call now. True also starts the next, longer wait."""
        if now < self.next_at:
            return False
        self.last_at, self.next_at = now, now + self.gap_s
        self.gap_s = min(self.gap_s * 2, longest_gap_s)
        return True
