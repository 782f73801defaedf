"""Import pyranges without letting it configure the user's logging."""

import logging

# pyranges1 calls logging.basicConfig(level=INFO) on import, which does nothing while the root logger has a handler.
_placeholder = logging.NullHandler()
logging.root.addHandler(_placeholder)
try:
    from pyranges1 import PyRanges
finally:
    logging.root.removeHandler(_placeholder)

__all__ = ["PyRanges"]
