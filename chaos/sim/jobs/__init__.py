"""The job scheduler in the simulator: its clients, workloads, incidents and planted bugs."""
