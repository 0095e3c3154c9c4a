"""What a task's launch, updates and end mean for its job."""
