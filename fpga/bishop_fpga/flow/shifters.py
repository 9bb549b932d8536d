"""Ends each Xilinx shift register in a flip-flop, as Vivado does.

A LUT that shifts gives its bit 1.47 ns after the clock, and the flip-flop beside it in 0.30.
"""

from bishop_fpga.flow.netlist import Netlist

_ADDRESS_PINS = {"SRL16E": ("A0", "A1", "A2", "A3"), "SRLC32E": ("A",)}


def end_in_flip_flops(netlist: Netlist) -> None:
    """Tap each shift register of fixed length a stage earlier, and register that."""
    used = netlist.port_nets | netlist.sinks().keys()
    for cell in [cell for cell in netlist.cells.values() if cell.type in _ADDRESS_PINS]:
        pins = cell.pins
        places = [(pin, at) for pin in _ADDRESS_PINS[cell.type] for at in range(len(pins[pin]))]
        address = "".join(str(pins[pin][at]) for pin, at in reversed(places))
        fixed = all(pins[pin][at] in ("0", "1") for pin, at in places)
        falling = "1" in cell.parameters.get("IS_CLK_INVERTED", "")
        if not fixed or falling or "1" not in address or used.isdisjoint(pins.get("Q", [])):
            continue
        tap = int(address, 2)
        for place, (pin, at) in enumerate(places):
            pins[pin][at] = str(tap - 1 >> place & 1)
        output, pins["Q"] = pins["Q"], [netlist.new_net()]
        inputs = {"C": pins["CLK"], "CE": pins["CE"], "D": pins["Q"]}
        last = netlist.add("FDRE", {**inputs, "R": ["0"]}, {"Q": output})
        last.parameters["INIT"] = cell.parameters["INIT"].zfill(32)[-1 - tap]
        last.data["attributes"] = cell.data["attributes"]
