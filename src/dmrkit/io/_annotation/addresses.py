"""Which beads measure which probe, and which are controls."""

import csv
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io import _download
from dmrkit.io._annotation import zhou
from dmrkit.io._annotation.arrays import ARRAYS, array_named
from dmrkit.io._annotation.read_manifest import id_column
from dmrkit.io._table import r_objects
from dmrkit.io._table.streams import decode, line_blocks
from dmrkit.io._table.tables import Source, open_table
from dmrkit.io._table.text import Delimited

# As Illumina, the Zhou lab's manifests and its lists of probes name them.
_COLUMNS = (
    ("addressaid", "addressa", "u"),
    ("addressbid", "addressb", "m"),
    ("colorchannel", "channel", "col"),
)
_SESAME = "zwdzwd/sesame/356338c47d09b8ebd9884a2b443f89b1a1fbabc5/data"
_MEPYLOME = "brj0/mepylome-data/504988957221eabdb99717ddbad7cfcd71c65341/manifest_files_v0"
_OF_EPIC = (f"{_SESAME}/EPIC.controls.rda", "f32e96c4b91e56a32602140c627185cd6d363b176ea3b5e4d1ac2f5928b3abbb")


class Kind(NamedTuple):
    """How an array is told from the others: by the bead types in its files, and the probes in its manifests."""

    addresses: range
    probes: range
    controls: tuple[str, str]
    """The address and checksum of its table of control probes."""


KINDS = {
    "27k": Kind(
        range(55_000, 56_000),
        range(27_000, 28_000),
        (f"{_SESAME}/hm27.controls.rda", "efd9d8e2a28ce5bc749fa0ab05fec0b802a453fe73b792af1571cb7ffe4d516b"),
    ),
    "450k": Kind(
        range(620_000, 625_000),
        range(480_000, 490_000),
        (f"{_SESAME}/hm450.controls.rda", "58d7f27d75027af15538783b2ba042026750dab3b9a81764b47cf6440f838a02"),
    ),
    "epic": Kind(range(1_030_000, 1_055_000), range(860_000, 870_000), _OF_EPIC),
    "epicv2": Kind(range(1_100_000, 1_110_000), range(930_000, 940_000), _OF_EPIC),
    "msa": Kind(
        range(380_000, 390_000),
        range(280_000, 283_000),
        (
            f"{_MEPYLOME}/manifest-msa48_control-probes.csv.gz",
            "8970c55bde44b19ca6a4a2c426861a43e979e25fd6e436058be6ef33f65de5d1",
        ),
    ),
    "mouse": Kind(range(355_000, 365_000), range(286_000, 297_000), _OF_EPIC),
}
# The other controls are probes for human DNA. On real mouse arrays they are as dark as the background.
_WITHOUT_DNA = r"negative|staining|extension|hybridization|target removal"


class Addresses(NamedTuple):
    """What a manifest says of the beads."""

    name: str
    probes: pd.DataFrame
    """By id: the address ``a``, for type I the methylated allele's ``b`` (else 0), and whether they are ``red``."""
    controls: pd.Series
    """Each control's type and name, as ``staining|dnp (high)``, by its address."""

    @property
    def array(self) -> str | None:
        """The array that has about as many probes."""
        return next((name for name, kind in KINDS.items() if len(self.probes) in kind.probes), None)


def array_of(n_addresses: int) -> str:
    """Return the array whose files have this many bead types."""
    return next((name for name, kind in KINDS.items() if n_addresses in kind.addresses), "other")


def _as_controls(rows: list[tuple[object, object, object]]) -> pd.Series:
    return pd.Series({int(str(address)): f"{kind}|{name}".lower() for address, kind, name in rows}, dtype="str")


def _listed_controls(table: Delimited) -> pd.Series:
    """Return the last section of Illumina's manifests, whose rows are an address, a type, a colour and a name."""
    blocks = line_blocks(table.path)
    first = next((block.partition(b"[Controls]")[2] for block in blocks if b"[Controls]" in block), b"")
    lines = decode(b"".join(chain([first], blocks)), table.path).splitlines()[1:]
    rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=table.delimiter)]
    rows = [row for row in rows if any(row)]
    if faulty := [row for row in rows if len(row) < 4 or not row[0].isdecimal()]:
        raise ValueError(f"{table.name} is cut short or damaged among its controls, in the row {listing(faulty[0])}.")
    return _as_controls([(row[0], row[1], row[3]) for row in rows])


def named_controls(array: str) -> pd.Series:
    """Return an array's control probes, which the Zhou lab's manifests do not describe, or none without a network."""
    address, checksum = KINDS[array].controls
    try:
        file = _download.fetch(f"{_download.GITHUB}/{address}", checksum, "use Illumina's manifest")
    except OSError as error:
        logger.warning("The control probes of %r are not at hand. %s", array, error)
        return _as_controls([])
    if file.suffix == ".rda":
        table = pd.DataFrame(r_objects.as_frame(r_objects.load(file)[file.stem]))[["Address", "Type", "Name"]]
    else:
        table = pd.read_csv(file)[["Address_ID", "Control_Type", "Extended_Type"]]
    return _as_controls(list(table.itertuples(index=False, name=None)))


def usable_controls(array: str, controls: pd.Series) -> pd.Series:
    """Return the controls that say anything on an array."""
    return controls[controls.str.match(_WITHOUT_DNA)] if array == "mouse" else controls


def read_addresses(source: Source) -> Addresses:
    """Read the beads of an array's name, or of Illumina's or the Zhou lab's manifest."""
    named = array_named(source)
    file = zhou.ordering(ARRAYS[named], "pass its manifest as probes=") if named else source
    table = open_table(file, "probes")
    found = [j for j in map(table.find, _COLUMNS) if j is not None]
    if len(found) < len(_COLUMNS):
        raise ValueError(
            f"{table.name} does not say which beads measure each probe. That takes Illumina's manifest, with "
            "AddressA_ID, AddressB_ID and Color_Channel, or the Zhou lab's, with address_A, address_B and channel."
        )
    columns = table.read([key := id_column(table), *found])
    columns.cells.index = columns.ids(key, "probe ids")
    a, b = (columns.positions(j).fillna(0).astype(np.int64) for j in found[:2])
    colour = columns.text(found[2]).str[0].str.upper()
    kept = ~a.index.str.startswith("ctl")
    unknown = kept & ((a == 0) | ((b > 0) & ~colour.isin(["G", "R"])))
    if unknown.any():
        logger.warning(
            "Leaving out %s, of which %s lacks the address or colour.", listing(a.index[unknown]), table.name
        )
    probes = pd.DataFrame({"a": a, "b": b, "red": colour == "R"})[kept & ~unknown]
    controls = _listed_controls(table) if isinstance(table, Delimited) and table.preamble else _as_controls([])
    return Addresses(f"The manifest of {named!r}" if named else table.name, probes, controls)
