"""What the template pafs.h names: a PAFS head's sizes and weights, as C."""

from collections.abc import Iterable, Mapping, Sequence
from textwrap import fill
from typing import Any

from bishop_sw.models.pafs_head import DIRECTIONS, Head

README = """
This model has a PAFS head, and the logits above are its backbone's. For the corrected ones, call
`pafs_logits` in `pafs.h` after a run. `pafs_logits.bin` has each sample's, as 32-bit floats.
"""


def head_values(head: Head, readouts: Sequence[Mapping[str, Any]]) -> dict[str, object]:
    """`readouts` are those of program.json. Only their numbers are used."""
    arrays = [
        _array("float", name.upper().replace(".", "_"), map(_float, tensor.flatten().tolist()))
        for name, tensor in head.state_dict().items()
    ]
    rows = []
    for index, readout in enumerate(readouts):
        arrays.append(_array("uint32_t", f"PLACES_{index}", map(str, readout["places"])))
        parts = ("MEAN", "DEVIATION", "BASIS")
        fields = [
            *(readout["offset"], readout["sample_bytes"], len(readout["places"])),
            *(_float(readout["scale"]), f"PAFS_PLACES_{index}"),
            *(f"PAFS_SCAFFOLDS_{index - 1}_{part}" if index else "NULL" for part in parts),
        ]
        rows.append(f"    {{{', '.join(map(str, fields))}}},")
    return {
        "features": head.anchor.down.in_features,
        "hidden": head.anchor.down.out_features,
        "layers": len(head.layers),
        "directions": DIRECTIONS,
        "evidence": head.correction.in_features,
        "epsilon": _float(head.anchor.norm.eps),
        "arrays": "\n".join(arrays),
        "readouts": "\n".join(rows),
    }


def _array(kind: str, name: str, items: Iterable[str]) -> str:
    text = f"static const {kind} PAFS_{name}[] = {{{', '.join(items)}}};"
    return fill(text, 100, subsequent_indent="    ", break_on_hyphens=False)


def _float(value: float) -> str:
    return f"{value:.8e}f"
