"""The C driver's packer against the compiler's, and the driver under an optimising compiler."""

import ctypes
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from bishop_sw.export import firmware_files
from verification.cases import Case
from verification.configs import LEAST, TINY

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

CONFIGS = {
    "2-steps": LEAST,
    "4-steps": TINY,
    "8-steps": replace(TINY, tokens=1, steps=8, channels=16, stream_kib=64),
    "1-step": replace(
        LEAST,
        steps=1,
        channels=64,
        max_head_width=64,
        neuron_channels=2,
        pass_features=128,
        weight_kib=16,
        spike_kib=8,
    ),
}
CASES = {
    "grey": Case(shape=(1, 5, 4), still=True, batch=2),
    "many-channels": Case(seed=1, shape=(19, 2, 3), still=True),
    "events": Case(seed=2, shape=(2, 3, 3), steps=5, batch=2),
    "event-planes": Case(seed=3, shape=(33, 2, 1), steps=9),
}


def compiled(folder, program, samples, source, *flags):
    for name, contents in firmware_files(program, samples).items():
        (folder / name).write_bytes(contents)
    (folder / "a.c").write_text(source)
    strict = ["-std=c99", "-O2", "-Wall", "-Wextra", "-Wconversion", "-pedantic", "-Werror"]
    subprocess.run(
        ["cc", *strict, *flags, "-shared", "-fPIC", "-o", "a.so", "a.c"], cwd=folder, check=True
    )
    return ctypes.CDLL(str(folder / "a.so"))


@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_sample_is_packed_as_the_compiler_packs_it(tmp_path, config, case):
    program, samples = case.compiled(config)
    source = """#include "program.h"
    void put(uint8_t *memory, uint32_t n, const uint8_t *x) { program_put_sample(memory, n, x); }
    """
    library = compiled(
        tmp_path,
        program,
        samples,
        source,
        "-ffreestanding",
        "-nostdlib",
        "-Wl,-zdefs",
        "-fno-stack-protector",
    )
    start, size = program.executable.input_offset, program.executable.input_bytes
    memory = np.full(start + size + 64, 0xA5, np.uint8)
    for index, sample in enumerate(samples[: program.batch]):
        library.put(memory.ctypes, index, sample.tobytes())
    assert memory[start : start + size].tobytes() == program.pack(samples[: program.batch])
    assert {*memory[:start], *memory[start + size :]} == {0xA5}


def test_the_barriers_come_before_the_start_and_after_the_end(tmp_path):
    source = """#include <stdint.h>
    static char order[9], *next = order;
    static uint32_t registers[32];
    #define BISHOP_READ(core, offset) registers[(core) + (offset) / 4]
    #define BISHOP_WRITE(core, offset, value) \\
      (void)(BISHOP_READ(core, offset) = (value), (offset) == BISHOP_START && (*next++ = 'S'))
    #define BISHOP_BEFORE_RUN() (*next++ = 'B')
    #define BISHOP_AFTER_RUN() (*next++ = 'A')
    #include "program.h"
    const char *run(void) {
      registers[BISHOP_IDENTITY / 4] = BISHOP_IDENTITY_VALUE;
      registers[BISHOP_FINGERPRINT / 4] = PROGRAM.fingerprint;
      bishop_start(0, &PROGRAM, 0);
      for (uint32_t status = BISHOP_STATUS_BUSY; status <= BISHOP_STATUS_DONE; status++) {
        registers[BISHOP_STATUS / 4] = status;
        *next++ = bishop_poll(0) == BISHOP_OK ? 'k' : '.';
      }
      return order;
    }
    """
    library = compiled(tmp_path, *Case().compiled(LEAST), source)
    library.run.restype = ctypes.c_char_p
    assert library.run() == b"BS.Ak"


def test_an_optimiser_keeps_the_read_of_a_logit(tmp_path):
    """To the compiler, nothing but its own code writes the memory."""
    source = """#include "program.h"
    static uint8_t memory[1 << 20];
    int logit(uintptr_t core) {
      memset(memory + PROGRAM.output_offset, 0, 2);
      return bishop_poll(core) == BISHOP_OK ? program_logit(memory, 0, 0) : -1;
    }
    uint8_t *output(void) { return memory + PROGRAM.output_offset; }
    """
    compiled(tmp_path, *Case().compiled(LEAST), source)
    (tmp_path / "b.c").write_text(source.replace("program_logit(memory, 0, 0)", "0"))
    listings = [
        subprocess.check_output(
            ["cc", "-O2", "-S", "-o-", "-xc", "-"], cwd=tmp_path, input=text.read_bytes()
        )
        for text in (tmp_path / "a.c", tmp_path / "b.c")
    ]
    assert listings[0] != listings[1]
