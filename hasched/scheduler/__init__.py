"""Every scheduling decision, as a function of the stored state, the events and the time given.

Nothing here does I/O, reads a clock, starts a thread or draws a random number. Start reading at
`scheduler.Scheduler.step`.
"""
