"""`hasched doctor`. The checks themselves are in `hasched.doctor`."""
