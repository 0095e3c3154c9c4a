"""Chronos's and Metronome's jobs in, batch jobs out."""
