"""The HTTP server, its authentication, and the encodings of calls and events."""
