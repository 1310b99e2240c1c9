"""Keys, tokens, and the Unix accounts that things run as."""
