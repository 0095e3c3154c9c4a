"""A simulated cluster and its faults, for any application of `hasched.ha`."""
