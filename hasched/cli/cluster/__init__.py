"""The commands about the whole cluster: replicas, agents, volumes and events."""
