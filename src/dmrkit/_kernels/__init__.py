"""Compiled loops. They take and fill plain arrays, release the GIL, and know nothing of pandas."""
