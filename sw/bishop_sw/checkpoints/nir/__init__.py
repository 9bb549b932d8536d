"""Networks in the Neuromorphic Intermediate Representation, through the `nir` package."""

from bishop_sw.checkpoints.nir.files import is_nir
from bishop_sw.checkpoints.nir.reading import NIR_SETTINGS, read_nir
from bishop_sw.checkpoints.nir.writing import write_nir

__all__ = ["NIR_SETTINGS", "is_nir", "read_nir", "write_nir"]
