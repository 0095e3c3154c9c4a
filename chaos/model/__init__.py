"""Models of the protocol in Promela, and the command that checks them with spin."""
