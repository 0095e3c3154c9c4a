"""The job scheduler as an application of `hasched.ha`, with the I/O that jobs need."""
