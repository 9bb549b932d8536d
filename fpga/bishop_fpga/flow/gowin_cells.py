"""Changes Gowin cells to equal ones that nextpnr does more for."""

from bishop_fpga.flow.netlist import Netlist


def for_nextpnr(netlist: Netlist) -> None:
    drivers = netlist.drivers()
    for cell in netlist.cells.values():
        if cell.type in ("LUT1", "LUT2", "LUT3"):
            # It has delays for the LUT4 alone, and drops every path through a smaller one.
            rows = 1 << int(cell.type[-1])
            cell.parameters["INIT"] = cell.parameters["INIT"].zfill(rows)[-rows:] * (16 // rows)
            cell.data["type"] = "LUT4"
        elif cell.type == "TBUF":
            # It moves a register into the pad of an OBUF, but not of a TBUF that always drives.
            driver = drivers.get(cell.pins["OEN"][0])
            if driver and driver.type == "GND":
                del cell.pins["OEN"], cell.data["port_directions"]["OEN"]
                cell.data["type"] = "OBUF"
