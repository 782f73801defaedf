"""Studies to try the tools on."""

from dmrkit.datasets._simulate import simulate

__all__ = ["simulate"]
