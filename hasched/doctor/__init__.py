"""The checks behind `hasched doctor`."""
