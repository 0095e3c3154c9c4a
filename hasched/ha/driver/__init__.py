"""The scheduler driver: pymesos's interface, over a direct or a replicated backend."""
