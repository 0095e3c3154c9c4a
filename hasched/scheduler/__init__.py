"""Every decision about jobs, as a function of the stored state, the inputs and the time.

Nothing here does I/O, reads a clock, starts a thread or draws a random number. Start reading at
`scheduler.Scheduler.step`. A function that takes a `View` only reads. One that takes a
`Transaction` may change records and decide on calls.
"""
