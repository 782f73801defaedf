"""Checks of an analysis on the user's own data."""
