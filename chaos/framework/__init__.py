"""Frameworks on `hasched.ha`'s driver, and the judge of the promises in docs/library.md.

The simulator and the real-process scenarios run the same frameworks, under the same judge.
"""
