"""Who may call the API: tokens, TLS, and the check of a request's origin."""
