"""Cohorts' summaries and their meta-analysis."""
