"""From any file to a typed table."""
