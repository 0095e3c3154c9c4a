"""The HTTP routes of masters and agents, and those that inject faults."""
