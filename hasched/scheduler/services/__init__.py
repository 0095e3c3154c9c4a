"""What only services do: rolling from one version to the next, and moving within their limits."""
