"""The constants that shape p-values and that no theory fixes, each with what it does and how it was chosen."""
