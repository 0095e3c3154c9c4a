"""Judges a history against each of hasched's promises. It sees nothing but the history."""

from chaos.judge.verdict import Judgement, Verdict, judge

__all__ = ["Judgement", "Verdict", "judge"]
