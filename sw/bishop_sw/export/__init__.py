"""A program as plain files, for use with no Python."""

from bishop_sw.export.bundle import export_files, firmware_files

__all__ = ["export_files", "firmware_files"]
