"""Task tracking: everything that decides whether a task may still be alive."""
