"""The parts of a join of studies: its probes, samples, values and records."""
