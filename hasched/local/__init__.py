"""The one-machine cluster behind `hasched dev`. The scheduler never imports this package."""
