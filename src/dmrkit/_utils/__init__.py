"""Logging, progress, checks of arguments, docstrings and safe writing."""
