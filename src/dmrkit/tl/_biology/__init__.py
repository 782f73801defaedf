"""From hits to genes, gene sets and expression."""
