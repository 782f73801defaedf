"""Readers of what describes the genome: manifests, genes, regions, gene sets and traits."""
