"""Coordinates, builds, genes and intervals, as plain tables."""
