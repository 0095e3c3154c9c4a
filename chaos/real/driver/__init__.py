"""Real-process runs whose replicas are a framework on the driver, not the job scheduler."""
