"""The AXI signals that the core has, under the specification's names (Arm IHI 0022)."""

from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from bishop_hw.bus import RegisterBus

WIDTHS = (32, 64, 128, 256, 512, 1024)
BOUNDARY_BITS = 12
"""No burst may cross a multiple of 4 KB."""
OKAY, SLVERR = 0b00, 0b10
INCR = 0b01
NORMAL_UNBUFFERED = 0b0010
"""A write is answered only by its destination, so the interrupt cannot overtake the logits."""
NON_SECURE_DATA = 0b010

LITE_ADDRESS_BITS = RegisterBus().members["address"].shape + 2


def _channel(name: str, flow: wiring.Flow, **fields: int) -> dict[str, wiring.Member]:
    members = {name + field: flow(width) for field, width in {**fields, "valid": 1}.items()}
    return members | {f"{name}ready": flow.flip()(1)}


class Axi(wiring.Signature):
    """An AXI4 master with `bits` of data and one transaction ID."""

    def __init__(self, bits: int) -> None:
        request = {"id": 1, "addr": 32, "len": 8, "size": 3, "burst": 2, "cache": 4, "prot": 3}
        super().__init__(
            _channel("aw", Out, **request)
            | _channel("w", Out, data=bits, strb=bits // 8, last=1)
            | _channel("b", In, id=1, resp=2)
            | _channel("ar", Out, **request)
            | _channel("r", In, id=1, data=bits, resp=2, last=1)
        )


class AxiLite(wiring.Signature):
    """An AXI4-Lite master that reaches the registers."""

    def __init__(self) -> None:
        super().__init__(
            _channel("aw", Out, addr=LITE_ADDRESS_BITS)
            | _channel("w", Out, data=32, strb=4)
            | _channel("b", In, resp=2)
            | _channel("ar", Out, addr=LITE_ADDRESS_BITS)
            | _channel("r", In, data=32, resp=2)
        )
