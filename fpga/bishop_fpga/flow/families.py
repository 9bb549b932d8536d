"""What differs between FPGA families: how to synthesise for one, and what its cells cost."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from bishop_fpga.flow import carry, gowin_cells, pairs, shifters
from bishop_fpga.flow.netlist import Cell, Netlist
from bishop_fpga.flow.report import Area
from bishop_hw.errors import InputError


@dataclass(frozen=True)
class Family:
    """`synth` is the Yosys command. `coarse` reads a flat design and stops short of `alumacc`,
    and `mapping` does the rest. `fold`, `pair` and `for_nextpnr` then edit the netlist.
    `vendor` names the cells that the Verilog instantiates.
    """

    name: str
    synth: str
    costs: Mapping[str, Area]
    carry_chains: bool = True
    coarse: str = "opt_expr; opt_clean; opt -nodffe -nosdff; wreduce; peepopt; opt_clean"
    mapping: str = "{synth} -run coarse:check"
    fold: Callable[[Netlist], None] = lambda netlist: None
    pair: Callable[[Netlist, dict[Cell, str]], int | None] = lambda netlist, owners: None
    for_nextpnr: Callable[[Netlist], None] = lambda netlist: None
    vendor: str | None = None


def _each(cell_types: str, area: Area) -> dict[str, Area]:
    return dict.fromkeys(cell_types.split(), area)


def _fold_xilinx(netlist: Netlist) -> None:
    carry.fold_xilinx(netlist)
    shifters.end_in_flip_flops(netlist)


# Wide-LUT multiplexers are off: ABC buys speed with them at up to twice the LUTs.
XILINX = Family(
    name="xilinx",
    synth="synth_xilinx -family xc7 -nowidelut -noiopad -noclkbuf",
    # A comparison takes one LUT6_2 for two bits, where Yosys would spend two LUT6s on three.
    coarse="{synth} -run prepare:coarse; techmap -map +/cmp2lut.v -D LUT_WIDTH=6; "
    "techmap -map +/cmp2lcu.v -D LUT_WIDTH=4",
    fold=_fold_xilinx,
    pair=pairs.pair_xilinx,
    vendor="xilinx",
    costs={
        **_each("INV LUT1 LUT2 LUT3 LUT4 LUT5 LUT6 LUT6_2", Area(luts=1)),
        **_each("SRL16E SRLC32E RAM32X1S RAM64X1S", Area(luts=1)),
        **_each("RAM32X1D RAM64X1D RAM128X1S", Area(luts=2)),
        **_each("RAM32M RAM64M RAM128X1D RAM256X1S", Area(luts=4)),
        **_each("FDRE FDSE FDCE FDPE FDRE_1 FDSE_1 FDCE_1 FDPE_1", Area(ffs=1)),
        **_each("CARRY4 MUXF7 MUXF8", Area()),
        "RAMB18E1": Area(brams=0.5),
        "RAMB36E1": Area(brams=1),
        "DSP48E1": Area(dsps=1),
    },
)

ECP5 = Family(
    name="ecp5",
    synth="synth_ecp5 -nowidelut",
    fold=carry.fold_ecp5,
    for_nextpnr=Netlist.spell_out_open_pins,
    costs={
        "LUT4": Area(luts=1),
        "CCU2C": Area(luts=2),
        "TRELLIS_DPR16X4": Area(luts=6),  # Four hold the bits; the write port takes two more.
        **_each("TRELLIS_FF", Area(ffs=1)),
        **_each("DP16KD PDPW16KD", Area(brams=1)),
        "MULT18X18D": Area(dsps=1),
        **_each("PFUMX L6MUX21 EHXPLLL GSR SGSR DCCA USRMCLK OSCG DELAYG DELAYF", Area()),
        **_each("IB OB OBZ BB TRELLIS_IO IDDRX1F ODDRX1F", Area()),
        **_each("DDRDLLA DQSBUFM ECLKSYNCB CLKDIVF ODDRX2F IDDRX2DQA", Area()),
        **_each("ODDRX2DQA ODDRX2DQSB TSHX2DQA TSHX2DQSA", Area()),
        **_each("IFS1P3BX IFS1P3DX IFS1P3IX IFS1P3JX OFS1P3BX OFS1P3DX OFS1P3IX OFS1P3JX", Area()),
    },
)

GOWIN = Family(
    name="gowin",
    synth="synth_gowin -family gw2a -nowidelut -noiopads",
    # Its last step without `autoname`, whose names would hide the cells' units.
    mapping="{synth} -run coarse:map_cells; techmap -map +/gowin/cells_map.v; "
    "opt_lut_ins -tech gowin; hilomap -singleton -hicell VCC V -locell GND G; clean",
    for_nextpnr=gowin_cells.for_nextpnr,
    costs={
        **_each("LUT1 LUT2 LUT3 LUT4 ALU", Area(luts=1)),
        "RAM16SDP4": Area(luts=6),  # as on the ECP5
        **_each("DFF DFFE DFFR DFFRE DFFS DFFSE DFFC DFFCE DFFP DFFPE", Area(ffs=1)),
        **_each("SP SPX9 SDPB SDPX9B DPB DPX9B", Area(brams=1)),
        **_each("MULT9X9 MULT18X18", Area(dsps=1)),
        "MULT36X36": Area(dsps=4),
        **_each("VCC GND rPLL ODDR IBUF OBUF TBUF IOBUF", Area()),
    },
)

GOWIN_WITHOUT_ALUS = replace(GOWIN, synth=f"{GOWIN.synth} -noalu", carry_chains=False)
"""Adds in LUTs alone: some sums through ALU cells are wrong on silicon (Apicula's issue 514)."""

ICE40 = Family(
    name="ice40",
    synth="synth_ice40 -dsp -spram",
    costs={
        "SB_LUT4": Area(luts=1),
        **_each("SB_DFF SB_DFFE SB_DFFSR SB_DFFESR SB_DFFSS SB_DFFESS", Area(ffs=1)),
        "SB_RAM40_4K": Area(brams=1),
        "SB_MAC16": Area(dsps=1),
        **_each("SB_CARRY SB_SPRAM256KA", Area()),
    },
)

FAMILIES = {family.name: family for family in (XILINX, ECP5, GOWIN, ICE40)}


def family_named(name: str, *, alu_cells: bool = True) -> Family:
    if name not in FAMILIES:
        raise InputError(f"Unknown FPGA family {name!r}. Use one of: {', '.join(FAMILIES)}.")
    if not alu_cells and FAMILIES[name] is not GOWIN:
        raise InputError(f"Only Gowin's parts have ALU cells, and this is {name}. Drop --no-alu.")
    return FAMILIES[name] if alu_cells else GOWIN_WITHOUT_ALUS
