"""`hasched haproxy`: runs HAProxy, and keeps its servers in step with discovery."""
