"""Models of cohort studies: outcomes, many exposures, and effects within cell types."""
