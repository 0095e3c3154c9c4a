"""The process behind `hasched serve`: a replica, and the HTTP server in front of it."""
