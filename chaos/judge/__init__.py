"""Judges a history against each of hasched's promises. It sees nothing but the history."""

from chaos.judge.jobs import judge
from chaos.judge.verdict import Judgement, Verdict

__all__ = ["Judgement", "Verdict", "judge"]
