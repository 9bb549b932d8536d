"""The blocks of the accelerator, in Amaranth."""

import sys
from importlib import import_module

_MOVED = {"cores": ("dense", "sparse", "lanes"), "lib": ("logic", "ram", "streams", "tile")}
"""Modules that users' own cores import from here, by the folder that now holds them."""

for _folder, _names in _MOVED.items():
    for _name in _names:
        _module = import_module(f"{__name__}.{_folder}.{_name}")
        globals()[_name] = sys.modules[f"{__name__}.{_name}"] = _module
