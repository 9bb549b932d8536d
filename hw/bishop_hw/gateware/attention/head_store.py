"""Where the attention core keeps a head."""

from collections.abc import Sequence
from typing import Any

from amaranth import C, Cat, Module, Mux, Signal, Value

from bishop_hw.config import Config
from bishop_hw.gateware.lib.logic import delayed_strobe, masked, registered, wire
from bishop_hw.gateware.lib.ram import WHOLE, make_ram, read_ram, write_ram
from bishop_hw.gateware.lib.streams import spike_word
from bishop_hw.isa import Opcode


class HeadStore:
    """The RAMs of keys, values and queries. Each token is written, and stays if it was kept.

    From `start`, `word` goes where `opcode` says in each cycle that it is `taken`, less the
    steps that `row`, the pruner's verdict, drops. It can be read 2 cycles later.

    `key_groups` is the last group of keys, `last_keys` says which of its keys exist, and `width`
    is a token's words. `query_stored` pulses as a kept query's last word is written.
    """

    def __init__(
        self,
        m: Module,
        config: Config,
        query_bits: int,
        start: Value,
        opcode: Value,
        word: Any,
        taken: Value,
        row: Any,
    ) -> None:
        self._m, self._config, banks = m, config, config.attention_keys
        by_step = (masked(row.steps[t], bit) for bits in word for t, bit in enumerate(bits))
        self._word = registered(m, Cat(by_step), "word")
        self._writes = {
            kind: delayed_strobe(m, taken & (opcode == kind), 1, f"write_{kind.name}")
            for kind in (Opcode.KEYS, Opcode.VALUES, Opcode.ATTEND)
        }
        write = delayed_strobe(m, taken, 1, "write")
        ends_token = delayed_strobe(m, taken & row.last, 1, "ends_token")
        keeps = delayed_strobe(m, taken & row.last & row.kept, 1, "keeps_token")

        self._offset, self.width = Signal(query_bits, name="offset"), Signal(query_bits + 1)
        with m.If(write):
            m.d.sync += self._offset.eq(masked(~ends_token, self._offset + 1))
        with m.If(ends_token):
            m.d.sync += self.width.eq(self._offset + 1)

        self._bank = Signal(range(banks), name="bank")
        self._address = Signal(range(config.attention_words // banks), name="address")
        origin, group = Signal.like(self._address), Signal(range(config.max_keys // banks))
        with m.If(start):
            m.d.sync += Cat(self._bank, group, self._address, origin).eq(0)
        with m.Elif(write):
            ends_group = wire(m, keeps & self._bank.all(), "ends_group")
            m.d.sync += [
                Cat(self._bank, group).eq(Cat(self._bank, group) + keeps),
                self._address.eq(Mux(ends_token & ~ends_group, origin, self._address + 1)),
            ]
            with m.If(ends_group):
                m.d.sync += origin.eq(self._address + 1)

        self.key_groups, self.last_keys = Signal.like(group), Signal(banks)
        with m.If(start & (opcode == Opcode.KEYS)):
            m.d.sync += [self.key_groups.eq(0), self.last_keys.eq(0)]
        with m.Elif(keeps & self._writes[Opcode.KEYS]):
            filled = Cat(C(1), (self._bank >= bank for bank in range(1, banks)))
            m.d.sync += [self.key_groups.eq(group), self.last_keys.eq(filled)]
        self.query_stored = keeps & self._writes[Opcode.ATTEND]

    def group(self, opcode: Opcode, address: Any, read: Any) -> Sequence[Any]:
        """A word of each of a group's keys or values, as `read_ram` gives it.

        Only ATTEND may `read` them. It writes neither, so they need one port.
        """
        m, config, words = self._m, self._config, []
        depth = config.attention_words // config.attention_keys
        for bank in range(config.attention_keys):
            name = f"{opcode.name.lower()}_{bank}"
            m.submodules[name] = ram = make_ram(spike_word(config), depth, apart=WHOLE)
            write = self._writes[opcode] & (self._bank == bank)
            write_ram(m, ram, enable=write, address=self._address, data=self._word)
            words.append(read_ram(m, ram, address, name, enable=read))
        return words

    def query(self, slot: Any, offset: Any, read: Any) -> Any:
        m, filling = self._m, Signal.like(slot)
        m.d.sync += filling.eq(filling + self.query_stored)
        target, write = Cat(self._offset, filling), self._writes[Opcode.ATTEND]
        m.submodules.queries = ram = make_ram(spike_word(self._config), 1 << len(target))
        write_ram(m, ram, enable=write, address=target, data=self._word)
        return read_ram(m, ram, Cat(offset, slot), "queries", enable=read)
