"""Chaos with real processes. A scenario of your own needs only the names below."""

from chaos.real.catalogue import scenario
from chaos.real.stage import Stage

__all__ = ["Stage", "scenario"]
