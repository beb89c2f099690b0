"""The softmax block."""

from amaranth.hdl import Cat, Module, Mux, Value
from amaranth.lib.data import View

from ...common.exp_table import load_table
from ...common.formats import BF16, FP32
from ...common.parameters.attention import SoftmaxParameters
from ..arithmetic.fp32 import MINUS_INFINITY
from ..arithmetic.scalar import RECIPROCAL_STAGES, Multiplier, apply, reciprocal
from ..toolkit.part import Part
from ..toolkit.pipeline import Pipeline, named, new_signal
from ..toolkit.streams import array, optional, pipeline_into, sink, source, struct, transfers
from .exponentials import WEIGHT_BITS, exponential_stages, exponentials, passes
from .maximum import MAXIMUM_STAGES, RESCALE_STAGES, running_maximum
from .running_sum import SUM_STAGES, running_sum


def latency_cycles(parameters: SoftmaxParameters) -> int:
    return MAXIMUM_STAGES + exponential_stages(parameters) + 1 + SUM_STAGES + RECIPROCAL_STAGES + 1 + Multiplier.STAGES


class Softmax(Part):
    """Online softmax in base 2: a tile of scores in, and a tile of probabilities out, with the row's state.

    A row is a packet, and rows with different `id`s may interleave. A tile is taken every `passes` cycles, which
    is `tile` over the exp unit's results a cycle. The latency is 40 + passes + `EXP_STAGES` cycles, and 3 more
    with FP16 exponentials. docs/reference/blocks/softmax.md defines the arithmetic and the `normalise` pass.

    With `has_floor`, a beat's `floor` raises the maximum as one more score would, but has no probability.
    """

    def __init__(self, parameters: SoftmaxParameters, *, has_floor: bool = False) -> None:
        self.parameters = p = parameters
        self.has_floor = has_floor
        metadata = array(4, p.tile // 2 if p.sparse else 0)
        row = {"id": range(p.rows), "last": 1}
        scores = struct(
            scores=array(32, p.tile),
            metadata=metadata,
            masked=array(1, p.tile),
            normalise=1,
            floor=32 * has_floor,
            **row,
        )
        weights = struct(p=array(16, p.tile), metadata=metadata, rescale=8, maximum=32, sum=32, reciprocal=32, **row)
        super().__init__({"i": sink(scores), "o": source(weights)}, key=(p, has_floor, load_table(p.exp_unit.table)))

    def build(self, m: Module) -> None:
        p, beat = self.parameters, self.i.payload
        at_p = MAXIMUM_STAGES + exponential_stages(p) + 1
        at_sum = at_p + SUM_STAGES
        at_factor = at_sum + RECIPROCAL_STAGES + 1
        latency = latency_cycles(p)
        taken = named(m, transfers(self.i), "taken")
        stream, result = pipeline_into(m, self.o, start=taken, latency=latency)
        pipe = stream.while_busy()
        control = pipe.taps(self._admit(stream, taken), latency, "control", reset=True)
        # With fewer lanes than scores most stages hold no tile, so the wide delay lines move only with one.
        has_tile = stream.started

        unmasked = ~beat.masked.as_value()
        live = named(m, unmasked & ~Cat(score[23:31].all() for score in beat.scores), "live")
        poison = named(m, unmasked & ~live & Cat(score != MINUS_INFINITY for score in beat.scores), "poison")
        maximum = running_maximum(pipe, beat.scores, live, control, p.rows, beat.floor if self.has_floor else None)
        scores = stream.carry(beat.scores, has_tile[:MAXIMUM_STAGES], "scores")
        powers = exponentials(pipe, p, control[MAXIMUM_STAGES].valid, scores, maximum.value)
        live_later = pipe.delay(live, at_p - 1, "live")
        live_powers = Cat(Mux(live_later[n], power, 0) for n, power in enumerate(powers))
        weights = stream.carry(live_powers, [has_tile[at_p - 1]], "new_weights")

        rescale = pipe.taps(maximum.rescale, latency - RESCALE_STAGES, "rescale")
        terms = [weights.word_select(n, WEIGHT_BITS) for n in range(p.tile)]
        total, overflowed = running_sum(pipe, p, terms, rescale[at_p - RESCALE_STAGES], control[at_p:])
        divisor = stream.carry(total, has_tile[at_sum : at_factor - 1], "sum")
        poisons = pipe.taps(poison, at_factor, "poison")
        newly_poisoned = poisons[-2].any() | pipe.delay(overflowed, RECIPROCAL_STAGES, "overflowed")
        poisoned = self._sticky(pipe, control[at_factor - 1], newly_poisoned)
        inverse = Mux(divisor.any(), reciprocal(pipe, total), 0)
        inverse = pipe.reg(Mux(poisoned, FP32.nan_code, inverse), "inverse")

        factor = named(m, Mux(control[at_factor].normalise, inverse, FP32.bias << 23), "factor")
        weights = stream.carry(weights, has_tile[at_p:at_factor], "weights")
        for n in range(p.tile):
            x = Mux(poisons[-1][n], BF16.nan_code, weights.word_select(n, WEIGHT_BITS))
            m.d.comb += result.p[n].eq(apply(pipe, Multiplier(BF16), f"normalise{n}", x=x, y=factor))
        last_total = stream.carry(divisor, has_tile[at_factor - 1 : latency], "late_sum")
        m.d.comb += [
            result.rescale.eq(rescale[-1]),
            result.maximum.eq(stream.carry(maximum.value, has_tile[MAXIMUM_STAGES:latency], "maximum")),
            result.sum.eq(Mux(pipe.delay(poisoned, 1 + Multiplier.STAGES, "poisoned"), FP32.nan_code, last_total)),
            result.reciprocal.eq(pipe.delay(inverse, Multiplier.STAGES, "inverse")),
            result.last.eq(control[-1].last),
        ]
        if p.rows > 1:
            m.d.comb += result.id.eq(control[-1].id)
        if p.sparse:
            m.d.comb += result.metadata.eq(pipe.delay(beat.metadata, latency, "metadata"))

    def _admit(self, pipe: Pipeline, taken: Value) -> View:
        """Space the tiles by the exp unit's passes, and make each one's control word."""
        m, p, beat = pipe.m, self.parameters, self.i.payload
        lanes_busy = Cat(pipe.taps(taken, passes(p) - 1, "recent", reset=True)[1:]).any()
        m.d.comb += self.i.ready.eq(pipe.advance & ~lanes_busy)

        control = new_signal(
            struct(valid=1, first=1, normalise=1, last=1, id=max(1, (p.rows - 1).bit_length())), "control"
        )
        is_open = new_signal(array(1, p.rows), "is_open")
        with m.If(taken & ~beat.normalise):
            m.d.sync += is_open[control.id].eq(~beat.last)
        m.d.comb += [
            control.valid.eq(taken),
            control.first.eq(~is_open[optional(beat, "id")] & ~beat.normalise),
            control.normalise.eq(beat.normalise),
            control.last.eq(beat.last),
            control.id.eq(optional(beat, "id")),
        ]
        return control

    def _sticky(self, pipe: Pipeline, control: View, now: Value) -> Value:
        """Whether `now` has held in any tile of this row so far."""
        so_far = new_signal(array(1, self.parameters.rows), "poisoned_rows", reset_less=True)
        poisoned = named(pipe.m, now | Mux(control.first, 0, so_far[control.id]), "poisoned")
        with pipe.m.If(pipe.advance & control.valid):
            pipe.m.d.sync += so_far[control.id].eq(poisoned)
        return poisoned
