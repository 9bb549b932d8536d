import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from bishop_hw.errors import ToolError
from bishop_sim import verilator
from verification.lint import lint

MAIN = """
#include <cstdio>
#include "Vadder.h"
#include "operand.h"
int main() { Vadder adder; adder.a = OPERAND; adder.eval(); std::printf("%d", adder.y); }
"""


def adder(addend):
    return {
        "adder.v": f"module adder(input [7:0] a, output [7:0] y); assign y = a + {addend};\n"
        "endmodule\n",
        "main.cpp": MAIN,
        "operand.h": "#define OPERAND 40\n",
    }


def test_builds_are_shared_until_a_source_changes():
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: verilator.build(adder(2), "adder"), range(2))
    assert first == second
    assert subprocess.check_output([first]) == b"42"

    built = first.stat().st_ino
    assert verilator.build(adder(2), "adder").stat().st_ino == built
    assert subprocess.check_output([verilator.build(adder(3), "adder")]) == b"43"


def test_a_failed_build_quotes_the_error():
    with pytest.raises(ToolError, match=r"(?s)adder\.v:1.*syntax error.*Its log is"):
        verilator.build(adder("+ ;"), "adder")


def test_lint_waives_widths():
    assert lint({"adder.v": adder("9'd1")["adder.v"]}, "adder") == []


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        ("always @* if (a) y = b;", "LATCH"),
        ("always @(posedge a) y <= b; always @(posedge b) y <= a;", "MULTIDRIVEN"),
        ("wire c; always @* y = c;", "UNDRIVEN"),
        ("always @* y = ;", "syntax error"),
    ],
)
def test_lint_reports_real_faults(body, rule):
    source = f"module faulty(input a, input b, output reg y); {body} endmodule\n"
    assert any(rule in message for message in lint({"faulty.v": source}, "faulty"))
