"""The data model: container access, designs, coordinates, chunks of probes and result tables."""
