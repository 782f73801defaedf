"""From ``obs`` and arguments to a checked design: terms, contrast, subjects and the samples used."""
