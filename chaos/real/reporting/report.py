"""A run's report: one HTML page that needs no other file, no script and no network."""

from collections import Counter
from collections.abc import Iterable
from html import escape
from pathlib import Path

from chaos.history import Asked, EpochRaised, FaultLanded, History, TaskStarted
from chaos.judge import Judgement, Verdict
from chaos.real.reporting.timeline import Timeline

_STYLE = Path(__file__).with_name("report.css")


def leader_changes(history: History) -> str:
    """Counts the changes before the healing, by the signal on which the new leader acted."""
    raised = sorted(history.of(EpochRaised), key=lambda fact: fact.epoch)
    healed_at = Timeline(history).healed_at
    signals = Counter(fact.signal for fact in raised[1:] if fact.at < healed_at)
    parts = ", ".join(f"{count} on {signal}" for signal, count in signals.most_common())
    return f"{signals.total()} ({parts})" if signals else "0"


def render_report(
    name: str, setting: str, history: History, judgement: Judgement, began_at: float
) -> str:
    """Times count from `began_at`, as they do on the console."""
    timeline = Timeline(history, began_at)
    word, kind = ("passed", "held") if judgement.passed else ("not passed", "broken")
    figures = {
        "Faults landed": len(history.of(FaultLanded)),
        "Leader changes": leader_changes(history),
        "Tasks started": len(history.of(TaskStarted)),
        "Requests": len(history.of(Asked)),
        "Tries with an unknown outcome": judgement.unknown_outcomes,
    }
    faults = [
        _row(
            f"{f.at - timeline.start:.1f} s",
            f.name,
            f.target,
            f"{f.lasts_s:.1f} s" if f.lasts_s else "instant",
        )
        for f in history.of(FaultLanded)
    ]
    excused = [f"{v.promise}: {text}" for v in judgement.verdicts for text in v.excused]
    terms = "".join(f"<div><dt>{k}</dt><dd>{escape(str(v))}</dd></div>" for k, v in figures.items())
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(name)}: {word}</title>
<style>{_STYLE.read_text()}</style>
<h1>{escape(name)} <span class="badge {kind}">{word}</span></h1>
<p>{escape(setting)}</p>
<dl>{terms}</dl>
{_section("Violations", judgement.violations)}
{_section("Why this run cannot pass", judgement.shortcomings)}
<h2>Timeline</h2>
<div class="scrolls">{timeline.svg()}</div>
<h2>Promises</h2>
<table>
{_row("Promise", "Verdict", "Examined", "Violations", "Excused", cell="th")}
{"".join(map(_verdict_row, judgement.verdicts))}
</table>
{_section("Excused by a stated limit", excused)}
<h2>Faults</h2>
<table>{_row("At", "Fault", "Target", "Lasted", cell="th")}{"".join(faults)}</table>
</html>
"""


def _verdict_row(verdict: Verdict) -> str:
    counts = (verdict.examined, len(verdict.violations), len(verdict.excused))
    return (
        f"<tr><td>{escape(verdict.promise)}</td>"
        f'<td class="{verdict.outcome}">{verdict.outcome}</td>'
        f"{''.join(f'<td>{count:,}</td>' for count in counts)}</tr>"
    )


def _row(*texts: str, cell: str = "td") -> str:
    return f"<tr>{''.join(f'<{cell}>{escape(text)}</{cell}>' for text in texts)}</tr>\n"


def _section(title: str, texts: Iterable[str]) -> str:
    items = "".join(f"<li>{escape(text)}</li>" for text in texts)
    return f"<h2>{title}</h2><ul>{items}</ul>" if items else ""
