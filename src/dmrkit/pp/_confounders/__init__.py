"""Covariates that are estimated from the methylation itself."""
