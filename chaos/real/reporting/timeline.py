"""Draws a history as SVG: faults, leaders, running tasks and request latency, on one time axis."""

import math
from collections.abc import Iterator
from html import escape
from itertools import accumulate

from chaos.history import (
    Answered,
    Asked,
    EpochRaised,
    FaultLanded,
    Healed,
    History,
    TaskEnded,
    TaskStarted,
)

_WIDTH, _LEFT, _RIGHT = 1100, 190, 1080
_HEADING, _ROW, _CHART = 28, 15, 80
_TICKS_S = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 4 * 3600)
_DECADES = {-3: "1 ms", -2: "10 ms", -1: "100 ms", 0: "1 s", 1: "10 s"}
_SLOWEST_DECADE = 1.6


class Timeline:
    def __init__(self, history: History, start: float = math.inf) -> None:
        """The axis begins at `start`, or at the first fact if that is earlier."""
        times = [fact.at for fact in history.facts] or [0.0]
        self.start, self._end = min(start, *times), max(times) + 0.5
        self.healed_at = next((fact.at for fact in history.of(Healed)), math.inf)
        self._history = history
        self._y = 0.0

    def svg(self) -> str:
        self._y = 0
        lanes = [*self._faults(), *self._leaders(), *self._tasks()]
        if self._history.of(Asked):
            lanes += self._latency()
        label = "Faults, leaders, running tasks and request latency over time"
        return (
            f'<svg viewBox="0 0 {_WIDTH} {self._y + 24}" role="img" aria-label="{label}">'
            f"{''.join([*self._axis(), *lanes])}</svg>"
        )

    def _faults(self) -> Iterator[str]:
        yield self._heading("Faults")
        faults = self._history.of(FaultLanded)
        for name in dict.fromkeys(fault.name for fault in faults):
            yield _label(name, self._y + 10)
            for f in faults:
                if f.name == name:
                    yield self._bar("fault", f.at, f.at + f.lasts_s, f"{name}: {f.target}")
            self._y += _ROW

    def _leaders(self) -> Iterator[str]:
        yield self._heading("Leader")
        terms = self._history.of(EpochRaised)
        ends = [*(term.at for term in terms[1:]), self._end]
        for name in sorted({term.leader for term in terms}):
            yield _label(name, self._y + 10)
            for term, end in zip(terms, ends, strict=True):
                if term.leader == name:
                    yield self._bar("term", term.at, end, f"epoch {term.epoch}, on {term.signal}")
            self._y += _ROW

    def _tasks(self) -> Iterator[str]:
        yield self._heading("Running tasks")
        starts = self._history.of(TaskStarted)
        started = {start.task_id for start in starts}
        ends = [end for end in self._history.of(TaskEnded) if end.task_id in started]
        steps = sorted([*((s.at, 1) for s in starts), *((e.at, -1) for e in ends)])
        counts = list(accumulate(change for _, change in steps))
        most = max([1, *counts])
        self._y += _CHART
        path = "".join(
            f"H{self._x(at):.1f}V{self._y - count / most * _CHART:.1f}"
            for (at, _), count in zip(steps, counts, strict=True)
        )
        yield self._level("0", self._y)
        yield self._level(str(most), self._y - _CHART)
        yield f'<path class="tasks" d="M{_LEFT} {self._y}{path}H{_RIGHT}V{self._y}"/>'

    def _latency(self) -> Iterator[str]:
        yield self._heading("Request latency")
        self._y += _CHART
        for decade, text in _DECADES.items():
            yield self._level(text, self._height_of(10**decade))
        waiting = {asked.step.key: asked for asked in self._history.of(Asked)}
        answers = self._history.of(Answered)
        for answer in answers:
            if answer.status is not None and (asked := waiting.pop(answer.key, None)):
                seconds, step = answer.at - asked.at, asked.step
                tip = f"{step.action} {step.job}: {answer.status} after {seconds * 1000:.0f} ms"
                yield (
                    f'<circle class="answer" cx="{self._x(asked.at):.1f}" r="2" '
                    f'cy="{self._height_of(seconds):.1f}"><title>{escape(tip)}</title></circle>'
                )
        self._y += 8
        yield _label("tries with no answer", self._y + 10)
        for answer in answers:
            if answer.status is None:
                yield self._bar("try", answer.at, answer.at, f"request {answer.key}")
        self._y += _ROW

    def _axis(self) -> Iterator[str]:
        span = self._end - self.start
        tick = next((tick for tick in _TICKS_S if span / tick <= 12), _TICKS_S[-1])
        for seconds in range(0, math.ceil(span), tick):
            text = f"{seconds} s" if tick < 60 else f"{seconds // 60} min"
            yield self._marker("grid", self.start + seconds, text, self._y + 16)
        if self.healed_at < math.inf:
            yield self._marker("healed", self.healed_at, "healed", 14)

    def _marker(self, kind: str, at: float, text: str, text_y: float) -> str:
        x = f"{self._x(at):.1f}"
        return (
            f'<line class="{kind}" x1="{x}" x2="{x}" y1="20" y2="{self._y + 2}"/>'
            f'<text x="{x}" y="{text_y}" text-anchor="middle">{text}</text>'
        )

    def _heading(self, text: str) -> str:
        self._y += _HEADING
        return f'<text class="heading" y="{self._y - 8}">{text}</text>'

    def _level(self, text: str, y: float) -> str:
        line = f'<line class="grid" x1="{_LEFT}" x2="{_RIGHT}" y1="{y:.1f}" y2="{y:.1f}"/>'
        return line + _label(text, y + 4)

    def _bar(self, kind: str, since: float, until: float, tip: str) -> str:
        width = max(2, self._x(until) - self._x(since))
        return (
            f'<rect class="{kind}" x="{self._x(since):.1f}" y="{self._y + 1}" width="{width:.1f}" '
            f'height="{_ROW - 4}" rx="1"><title>{escape(tip)}</title></rect>'
        )

    def _x(self, at: float) -> float:
        return _LEFT + (at - self.start) / (self._end - self.start) * (_RIGHT - _LEFT)

    def _height_of(self, seconds: float) -> float:
        least = min(_DECADES)
        decade = min(math.log10(max(seconds, 10**least)), _SLOWEST_DECADE)
        return self._y - (decade - least) / (_SLOWEST_DECADE - least) * _CHART


def _label(text: str, y: float) -> str:
    return f'<text x="{_LEFT - 8}" y="{y:.1f}" text-anchor="end">{escape(text)}</text>'
