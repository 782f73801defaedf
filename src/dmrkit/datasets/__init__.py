"""Studies to try the tools on. The real ones are downloaded once, to the folder that ``DMRKIT_DATA`` names."""

from dmrkit.datasets._simulate import simulate
from dmrkit.datasets._studies import blood, breast, colon, tissue

__all__ = ["blood", "breast", "colon", "simulate", "tissue"]
