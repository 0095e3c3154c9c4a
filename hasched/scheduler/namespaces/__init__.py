"""How namespaces share the cluster: their quotas, and the order in which they get room."""
