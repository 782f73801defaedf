"""The HTML report, a client of the figures."""
