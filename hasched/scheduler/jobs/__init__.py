"""The reviews of jobs and ranks, which compare each goal with what is there, and act on the gap."""
