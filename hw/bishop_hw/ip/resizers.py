"""Put the core's AXI master on a wider or a narrower bus.

They serve only what `AxiMaster` asks for: aligned INCR bursts of up to 32 whole words, with one ID.
"""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw.gateware.lib.logic import masked, registered, tree_depth, wire
from bishop_hw.gateware.lib.streams import Queue
from bishop_hw.ip.axi import Axi
from bishop_hw.ip.master import IN_FLIGHT


class _Resizer(wiring.Component):
    inside: Any
    outside: Any

    def __init__(self, inside_bits: int, outside_bits: int) -> None:
        self._ratio = max(inside_bits, outside_bits) // min(inside_bits, outside_bits)
        self._inside_size, self._outside_size = map(
            tree_depth, (inside_bits // 8, outside_bits // 8)
        )
        super().__init__({"inside": In(Axi(inside_bits)), "outside": Out(Axi(outside_bits))})

    def _ends(self, name: str) -> tuple[Signal, Signal]:
        return getattr(self.inside, name), getattr(self.outside, name)

    def _pass_the_rest(self, m: Module) -> None:
        for channel in "aw", "ar":
            m.d.comb += self._ends(f"{channel}size")[1].eq(self._outside_size)
            for field in "id", "burst", "cache", "prot":
                inside, outside = self._ends(channel + field)
                m.d.comb += outside.eq(inside)
        for inside, outside in map(self._ends, ("bid", "bresp", "bvalid", "rid")):
            m.d.comb += inside.eq(outside)
        m.d.comb += self.outside.bready.eq(self.inside.bready)


class Narrower(_Resizer):
    """Sends each word of `inside` as several beats of `outside`, the lowest first.

    It adds no latency but those beats; a beat a cycle.
    """

    def elaborate(self, platform: object) -> Module:
        m = Module()
        inside, outside, bits = self.inside, self.outside, len(self.outside.wdata)
        self._pass_the_rest(m)
        for channel in "aw", "ar":
            address, length, valid, ready = (
                self._ends(channel + field) for field in ("addr", "len", "valid", "ready")
            )
            m.d.comb += [
                address[1].eq(address[0]),
                length[1].eq(length[0] * self._ratio | self._ratio - 1),
                valid[1].eq(valid[0]),
                ready[0].eq(ready[1]),
            ]

        sent = Signal(range(self._ratio))
        m.d.sync += sent.eq(sent + (outside.wvalid & outside.wready))
        m.d.comb += [
            outside.wvalid.eq(inside.wvalid),
            outside.wdata.eq(inside.wdata.word_select(sent, bits)),
            outside.wstrb.eq(inside.wstrb.word_select(sent, bits // 8)),
            outside.wlast.eq(inside.wlast & sent.all()),
            inside.wready.eq(outside.wready & sent.all()),
        ]

        received, earlier_response = Signal(range(self._ratio)), Signal(2)
        earlier = Signal(len(inside.rdata) - bits, reset_less=True)
        m.d.comb += [
            inside.rvalid.eq(outside.rvalid & received.all()),
            inside.rdata.eq(Cat(earlier, outside.rdata)),
            inside.rresp.eq(earlier_response | outside.rresp),
            inside.rlast.eq(outside.rlast),
            outside.rready.eq(inside.rready | ~received.all()),
        ]
        with m.If(outside.rvalid & outside.rready):
            m.d.sync += [
                received.eq(received + 1),
                earlier.eq(inside.rdata[bits:]),
                earlier_response.eq(masked(~received.all(), inside.rresp)),
            ]
        return m


class Widener(_Resizer):
    """Moves the words of `inside` in the lanes of `outside`'s beats, from an aligned address.

    A read takes whole beats, and a write enables only its own bytes. It adds a cycle to a request
    and to a written beat; a word a cycle.
    """

    def elaborate(self, platform: object) -> Module:
        m = Module()
        self._pass_the_rest(m)
        self._read(m, self._request(m, "ar"))
        self._write(m, self._request(m, "aw"))
        return m

    def _request(self, m: Module, channel: str) -> Any:
        """Returns a stream of each burst's first and last lane."""
        address, length, valid, ready = (
            self._ends(channel + field) for field in ("addr", "len", "valid", "ready")
        )
        first = address[0][self._inside_size : self._outside_size]
        end = wire(m, first + length[0], f"{channel}_end")
        # The master has no more bursts than this in flight, so the queue always has room.
        lanes = Queue(data.StructLayout({"first": len(first), "last": len(first)}), IN_FLIGHT)
        m.submodules[f"{channel}_lanes"] = lanes
        free = ~valid[1]
        beat = address[0][self._outside_size :] << self._outside_size
        m.d.sync += valid[1].eq(Mux(free, valid[0], ~ready[1]))
        m.d.comb += [
            ready[0].eq(free),
            address[1].eq(registered(m, beat, f"{channel}_address", enable=free)),
            length[1].eq(registered(m, end[len(first) :], f"{channel}_length", enable=free)),
            lanes.i.valid.eq(valid[0] & free),
            lanes.i.p.eq(Cat(first, end)),
        ]
        return lanes.o

    def _lane(self, m: Module, lanes: Any, name: str, *, moves: Any, last: Any) -> Any:
        """The lane of the current word, which `moves` on to the next or, at the `last`, burst."""
        index = Signal(range(self._ratio), name=f"{name}_index")
        m.d.comb += lanes.ready.eq(moves & last)
        with m.If(moves):
            m.d.sync += index.eq(masked(~last, index + 1))
        return wire(m, (lanes.p.first + index)[:-1], f"{name}_lane")

    def _read(self, m: Module, lanes: Any) -> None:
        inside, outside = self.inside, self.outside
        lane = self._lane(m, lanes, "read", moves=inside.rvalid & inside.rready, last=inside.rlast)
        m.d.comb += [
            inside.rvalid.eq(outside.rvalid),
            inside.rdata.eq(outside.rdata.word_select(lane, len(inside.rdata))),
            inside.rresp.eq(outside.rresp),
            inside.rlast.eq(outside.rlast & (lane == lanes.p.last)),
            outside.rready.eq(outside.rvalid & inside.rready & (inside.rlast | lane.all())),
        ]

    def _write(self, m: Module, lanes: Any) -> None:
        inside, outside = self.inside, self.outside
        moves = wire(m, inside.wvalid & inside.wready, "written")
        lane = self._lane(m, lanes, "write", moves=moves, last=inside.wlast)
        m.d.comb += inside.wready.eq(lanes.valid & (outside.wready | ~outside.wvalid))
        with m.If(outside.wvalid & outside.wready):
            m.d.sync += [outside.wvalid.eq(0), outside.wstrb.eq(0)]
        with m.If(moves):
            m.d.sync += [
                outside.wdata.word_select(lane, len(inside.wdata)).eq(inside.wdata),
                outside.wstrb.word_select(lane, len(inside.wstrb)).eq(inside.wstrb),
                outside.wlast.eq(inside.wlast),
                outside.wvalid.eq(inside.wlast | lane.all()),
            ]
