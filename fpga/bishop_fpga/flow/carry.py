"""Folds the logic in front of an adder into the adder's own LUTs.

Each bit of a carry chain is driven by a LUT that computes two functions: `propagate` says whether
the carry passes through, and `generate` is the carry out when it does not. Yosys spends separate
LUTs on whatever masks or selects the operands, though the chain's LUT has inputs to spare. In a
spiking accelerator nearly every add is masked, so this is a large share of all logic.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import combinations, pairwise, permutations

from bishop_fpga.flow.luts import Lut, column, drop_unused_luts, plain_luts, rewire, share
from bishop_fpga.flow.netlist import Bit, Cell, Netlist


def fold_ecp5(netlist: Netlist) -> None:
    """Fold LUTs that feed only CCU2C cells into them, where four inputs are enough."""
    sinks = netlist.sinks()
    foldable = {
        net: lut
        for net, lut in plain_luts(netlist).items()
        if all(sink.type == "CCU2C" for sink in sinks[net])
    }
    for cell in netlist.cells.values():
        if cell.type == "CCU2C":
            for half in "01":
                _fold_ccu2c(cell, half, foldable)
    _trim_chains(netlist)
    drop_unused_luts(netlist)


def _fold_ccu2c(cell: Cell, half: str, foldable: Mapping[Bit, Lut]) -> None:
    inputs = [cell.pins[pin + half][0] for pin in "ABCD"]
    table = int(cell.parameters[f"INIT{half}"], 2)
    propagate, generate = Lut(inputs, table), Lut(inputs[:2], table & 0xF)
    candidates = [bit for bit in dict.fromkeys(inputs) if bit in foldable]
    for count in range(len(candidates), 0, -1):
        for chosen in combinations(candidates, count):
            inner = {bit: foldable[bit] for bit in chosen}
            leaves = propagate.leaves(inner)
            if len(leaves) > 4:
                continue
            tables = propagate.over(leaves, inner), generate.over(leaves, inner)
            if fit := _fit_ccu2c(len(leaves), *tables):
                places, table = fit
                for pin in "ABCD":
                    cell.pins[pin + half] = ["1"]
                for leaf, place in zip(leaves, places, strict=True):
                    cell.pins["ABCD"[place] + half] = [leaf]
                cell.parameters[f"INIT{half}"] = f"{table:016b}"
                return


@cache
def _fit_ccu2c(inputs: int, propagate: int, generate: int) -> tuple[tuple[int, ...], int] | None:
    """A pin for each input and one table that serves both functions, if there are any.

    The cell reads `propagate` at address DCBA and `generate` at 00BA. Unused pins are held high.
    """
    for places in permutations(range(4), inputs):
        unused = 0xF - sum(1 << place for place in places)
        needs = set()
        for row in range(1 << inputs):
            address = unused + sum((row >> at & 1) << place for at, place in enumerate(places))
            needs.add((address, propagate >> row & 1))
            if not propagate >> row & 1:
                needs.add((address & 0b11, generate >> row & 1))
        if len(dict(needs)) == len(needs):
            return places, sum(value << address for address, value in needs)
    return None


def _trim_chains(netlist: Netlist) -> None:
    """Spare the cell that nextpnr adds at each end of a chain, to bring the carry in and out."""
    sinks = netlist.sinks()
    used = netlist.port_nets | sinks.keys()
    cells = [cell for cell in netlist.cells.values() if cell.type == "CCU2C"]
    for cell in cells:
        if used.isdisjoint(cell.pins["COUT"]):
            del cell.pins["COUT"]
    for first in [cell for cell in cells if cell.pins["CIN"][0] in ("0", "1")]:
        chain = [first]
        while (carry := chain[-1].pins.get("COUT")) and len(sinks[carry[0]]) == 1:
            (after,) = sinks[carry[0]]
            if after.pins.get("CIN") != carry or carry[0] in netlist.port_nets:
                break
            chain.append(after)
        if "COUT" not in chain[-1].pins and used.isdisjoint(chain[-1].pins["S1"]):
            _shift_up(chain)


def _shift_up(chain: Sequence[Cell]) -> None:
    """Move a chain up into its idle top half-cell. The freed bottom one makes the carry in."""
    halves = [(cell, half) for cell in chain for half in "01"]
    for (lower, source), (upper, target) in reversed(list(pairwise(halves))):
        for pin in "ABCDS":
            upper.pins[pin + target] = lower.pins[pin + source]
        for parameter in ("INIT", "INJECT1_"):
            upper.parameters[parameter + target] = lower.parameters[parameter + source]
    first = chain[0]
    (carry_in,) = first.pins.pop("CIN")
    del first.pins["S0"]
    first.pins.update({f"{pin}0": ["1"] for pin in "ABCD"})
    first.parameters["INIT0"] = "0" * 12 + str(carry_in) * 4  # Never propagates.


def fold_xilinx(netlist: Netlist) -> None:
    """Take each CARRY4 `DI` from an input of the `S` LUT, or from that LUT's second output."""
    luts, drivers = plain_luts(netlist), netlist.drivers()
    folded: dict[Bit, tuple[Bit, Bit]] = {}  # A sign bit's LUT serves several carry bits.
    for carry in [cell for cell in netlist.cells.values() if cell.type == "CARRY4"]:
        for place, (s, di) in enumerate(zip(carry.pins["S"], carry.pins["DI"], strict=True)):
            if s in luts and di in luts and s != di and s not in folded:
                folded[s] = di, _fold_lut6(netlist, drivers[s], luts[s], di, luts[di])
            if s in folded and folded[s][0] == di:
                carry.pins["DI"][place] = folded[s][1]
    drop_unused_luts(netlist)


def _fold_lut6(netlist: Netlist, cell: Cell, select: Lut, di: Bit, data: Lut) -> Bit:
    """Rewire `cell`, the LUT `select`, to do without `di`. Returns the net to use for `di`."""
    inner, (s,) = {di: data}, cell.nets("output")
    leaves = Lut([*select.inputs, di], 0).leaves(inner)
    if len(leaves) > 6:
        return di
    propagate, generate = select.over(leaves, inner), data.over(leaves, {})
    for leaf in leaves:
        if not (column(leaf, leaves) ^ generate) & ~propagate:
            rewire(cell, f"LUT{len(leaves)}", leaves, propagate, {"O": s})
            return leaf
    if len(leaves) == 6:
        return di
    second = netlist.new_net()
    share(cell, leaves, (s, propagate), (second, generate))
    return second
