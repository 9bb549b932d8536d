"""Import paths that must keep working, and names that must stay where they are."""

import ast
import pkgutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SHOWN_BY_THE_FIRST_RELEASE = {
    "bishop.cli": "main",
    "bishop_fpga.driver": "Driver",
    "bishop_hw": "PRESETS Config numbers config isa layouts registers tables",
    "bishop_hw.bus": "MemoryBus",
    "bishop_hw.files": "atomic_file",
    "bishop_hw.gateware.cores": "with_cores",
    "bishop_hw.gateware.dense": "TILES_AHEAD DenseCore",
    "bishop_hw.gateware.lanes": "read_weights",
    "bishop_hw.gateware.logic": "count_ones delayed delayed_strobe masked select wire",
    "bishop_hw.gateware.ram": "RAM_LATENCY",
    "bishop_hw.gateware.streams": "fired",
    "bishop_hw.gateware.tile": "MaskedRow TileDrain",
    "bishop_sim.benches": "run",
    "bishop_sim.board": "run_on_board simulated_board",
    "bishop_sw": "compiler embedded",
    "bishop_sw.data": "open_dataset",
    "bishop_sw.quantize": "token_agreement",
    "bishop_sw.training": "hold_out",
}


@pytest.mark.parametrize(("module", "names"), SHOWN_BY_THE_FIRST_RELEASE.items())
def test_what_the_docs_and_examples_import_stays(module, names):
    for name in names.split():
        assert pkgutil.resolve_name(f"{module}.{name}") is not None


def foreign_private_names(source, package):
    """Those that `source`, a module of `package`, imports or reads from another of our packages."""
    nodes = list(ast.walk(ast.parse(source)))
    imported = {
        alias.asname or alias.name: f"{node.module}.{alias.name}"
        for node in nodes
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("bishop")
        for alias in node.names
    }
    read = [
        f"{imported[node.value.id]}.{node.attr}"
        for node in nodes
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in imported
    ]
    named_tuples = ("_asdict", "_fields", "_make", "_replace")
    return [
        name
        for name in [*imported.values(), *read]
        if "._" in name.replace(".__", ".")
        and not name.endswith(named_tuples)
        and name.rsplit(".", 2)[0] != package
    ]


def test_no_private_name_crosses_a_package():
    source = "from bishop.a.b import _c\nfrom bishop.a import b\nb._d, b.__name__"
    assert foreign_private_names(source, "bishop.e") == ["bishop.a.b._c", "bishop.a.b._d"]
    assert foreign_private_names(source, "bishop.a") == []
    found = {}
    for top in [ROOT / "bishop", ROOT / "verification", *ROOT.glob("*/bishop_*/")]:
        for file in top.rglob("*.py"):
            package = ".".join(file.parent.relative_to(top.parent).parts)
            found[str(file)] = foreign_private_names(file.read_bytes(), package)
    assert len(found) > 200 and {file: names for file, names in found.items() if names} == {}
