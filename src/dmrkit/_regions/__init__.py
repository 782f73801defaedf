"""What the tools that find or test regions share: their tables, blocks, smoothing, ordination and the scan."""
