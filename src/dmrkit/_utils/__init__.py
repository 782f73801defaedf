"""The version, logging, progress, checks of arguments, docstrings and safe writing."""

from importlib.metadata import version

__version__ = version("dmrkit")
