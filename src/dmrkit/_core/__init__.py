"""The container, its values in chunks of probes, a call's arguments and stored results."""
