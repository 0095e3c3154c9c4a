"""Carries out users' requests. A command only changes a goal; the reviews do the rest."""
