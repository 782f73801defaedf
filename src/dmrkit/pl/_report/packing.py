"""Numbers, pictures and scripts as text that a page can hold."""

import base64
import gzip
import io
from functools import cache
from importlib import resources
from typing import Any

import numpy as np
from matplotlib.image import imsave
from numpy.typing import ArrayLike, NDArray

_DIGITS = 3


def numbers(values: ArrayLike, decimals: int | None = None) -> Any:
    """Return an array as lists for JSON, with None for NaN, and three significant digits or so many ``decimals``."""
    array = np.asarray(values, float)
    known = np.isfinite(array)
    if decimals is None:
        sizes = np.abs(np.where(known & (array != 0), array, 1)).clip(1e-300)
        scale = 10.0 ** (_DIGITS - 1 - np.floor(np.log10(sizes)))
        rounded = np.round(array * scale) / scale
    else:
        rounded = array.round(decimals)
    return np.where(known, rounded, np.array(None)).tolist()


def packed(content: bytes) -> str:
    """Return bytes as the page's script unpacks them. No text of the user's can end an element in this form."""
    return base64.b64encode(gzip.compress(content, 4, mtime=0)).decode()


def as_address(png: bytes) -> str:
    """Return a picture as the source of an image."""
    return "data:image/png;base64," + base64.b64encode(png).decode()


def as_png(pixels: NDArray[np.uint8]) -> str:
    """Return rows x columns x RGBA as the source of an image."""
    buffer = io.BytesIO()
    imsave(buffer, pixels, format="png", pil_kwargs={"compress_level": 3})
    return as_address(buffer.getvalue())


@cache
def plotting_library() -> str:
    """Return plotly.js, packed, from the package that ships it."""
    return packed(resources.files("plotly").joinpath("package_data", "plotly.min.js").read_bytes())
