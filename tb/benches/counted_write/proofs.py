"""A counter never runs ahead of committed bytes, a waiter wakes neither early nor late, and credits never overflow.

The solver picks the counter, waiter or sender to watch, so what holds for it holds for all.
"""

from functools import partial
from typing import Any

from amaranth.hdl import Cat, Mux

from ....common.parameters.counted_write import COUNTER_STRIDE_BYTES, CountedWriteParameters, Kind, Status
from ....rtl.counted_write import CountedWrite
from ....rtl.toolkit.pipeline import named, new_signal, total
from ....rtl.toolkit.streams import transfers
from ...env.proof import Proof, Properties

SMALL = CountedWriteParameters(senders=2, credits=3, slots=2, counters=2, counter_bits=16, waiters=4)
_BITS = SMALL.counter_bits
_STEP_BITS = SMALL.flit_bytes.bit_length()


def _surround(m: Any, properties: Properties, receiver: type[CountedWrite]) -> tuple[CountedWrite, Any]:
    """The block amid any traffic, and a bit for each tag that memory holds. Memory commits when it likes."""
    part = receiver(SMALL)
    part.build(m)
    # Looser than the stream protocol, since no offer has to stand; that also spares the solver the data's bits.
    for name in ("flit", "wait", "commit"):
        stream = getattr(part, name)
        m.d.comb += stream.valid.eq(properties.free(1, f"{name}_valid"))
        m.d.comb += stream.payload.eq(properties.free(stream.payload.shape(), f"{name}_payload"))
    m.d.comb += part.write.ready.eq(properties.free(1, "write_ready"))
    m.d.comb += part.reply.ready.eq(properties.free(1, "reply_ready"))
    for name in ("credit", "wake"):
        properties.receive_anyhow(getattr(part, name), name)
    held, tag = new_signal(SMALL.slots, "in_memory"), part.commit.payload.tag
    properties.assume("memory_commits_only_what_it_holds", ~part.commit.valid | held.bit_select(tag, 1))
    m.d.sync += held.eq(held & ~(part.commit.valid << tag) | (transfers(part.write) << part.write.payload.tag))

    occupancy = (part.tail - part.head)[: len(part.head)]
    properties.prove("the_ring_never_overfills", occupancy <= SMALL.slots)
    return part, held


def counts_only_commits(receiver: type[CountedWrite], m: Any, properties: Properties, *, lemmas: bool = True) -> None:
    """`behind` is the committed bytes and the flags, less the counter. The lemmas close the induction."""
    part, held = _surround(m, properties, receiver)
    checked, counters, flit = part.admission, part.counters, part.admission.next_flit
    watched = properties.free(range(SMALL.counters), "watched", constant=True)

    # The buffer is the toolkit's proven queue, so flits are read as they leave it.
    flag = flit.data[0][:_BITS]
    properties.assume("flags_are_small", ~checked.buffer.r_rdy | (flit.kind != Kind.FLAG) | (flag <= SMALL.flit_bytes))
    is_watched = flit.counter_offset == watched * COUNTER_STRIDE_BYTES
    is_counted, flag_amount = new_signal(1, "seen_counted"), new_signal(_BITS, "seen_flag")
    with m.If(checked.buffer.r_en):
        m.d.sync += is_counted.eq(is_watched & (flit.kind == Kind.COUNTED))
        m.d.sync += flag_amount.eq(Mux(is_watched & (flit.kind == Kind.FLAG), flag, 0))
    worth = named(m, Mux(checked.writes, Mux(is_counted, part.write.payload.size, 0), flag_amount), "worth", _BITS)

    worths = [new_signal(range(SMALL.flit_bytes + 1), f"worth{tag}") for tag in range(SMALL.slots)]
    for tag, kept in enumerate(worths):
        with m.If(checked.taken & (part.write.payload.tag == tag)):
            m.d.sync += kept.eq(worth)
    committed = Mux(part.commit.valid, Cat(worths).word_select(part.commit.payload.tag, len(worths[0])), 0)
    earned = committed + Mux(checked.taken & ~checked.writes, worth[:_STEP_BITS], 0)
    added = named(m, Mux(counters.adding & (counters.adding_to == watched), counters.amount, 0), "added")
    count, sum_added = counters.read(m, watched), new_signal(_BITS, "sum_added")
    behind = new_signal(_STEP_BITS + 2, "behind")
    m.d.sync += [sum_added.eq(sum_added + added), behind.eq(behind + earned - added[:_STEP_BITS])]
    properties.prove("holds_the_sum_of_its_additions", (count == sum_added) & (added <= SMALL.flit_bytes))
    properties.prove("never_ahead_of_committed_bytes", ~behind[-1])

    calm = new_signal(range(SMALL.slots + 2), "calm_cycles")
    caught_up = calm == SMALL.slots + 1
    m.d.sync += calm.eq(Mux(held.any() | checked.taken | ~part.reply.ready, 0, calm + ~caught_up))
    properties.prove("catches_up_with_them", ~caught_up | (behind == 0))

    properties.cover("a_later_write_commits_first", held.any() & (behind > 0) & part.is_committed(~part.head[0]))
    properties.cover("back_to_back_updates", counters.adding & counters.changed & (count == 32) & (behind == 16))
    properties.cover("a_refusal", part.reply.valid & (part.reply.payload.status == Status.OVERLAP))
    properties.cover("an_acknowledgement", part.reply.valid & (part.reply.payload.status == Status.OK) & (count > 0))
    if not lemmas:
        return

    def adds(effect: Any) -> Any:
        return Mux(effect.counts & (effect.counter == watched), effect.value[:_BITS], 0)

    properties.prove("knows_what_memory_holds", part.uncommitted == held)
    properties.prove("checks_rightly", ~checked.valid | ((adds(checked.effect) == worth) & (worth <= SMALL.flit_bytes)))
    on_the_way = [added[:_STEP_BITS]]
    for tag, kept in enumerate(worths):
        port = part.ring.read_port(domain="comb")
        m.d.comb += port.addr.eq(tag)
        live = (tag - part.head)[: len(port.addr)] < (part.tail - part.head)[: len(part.head)]
        properties.prove(f"slot{tag}_outlives_its_write", live | ~held[tag])
        properties.prove(f"slot{tag}_remembers", ~live | ((adds(port.data) == kept) & (kept <= SMALL.flit_bytes)))
        on_the_way.append(Mux(live & ~held[tag], kept, 0))
    properties.prove("loses_no_byte", behind == total(on_the_way))


def wakes_on_time(m: Any, properties: Properties) -> None:
    part, _ = _surround(m, properties, CountedWrite)
    waiters, wait, wake = part.waiters, part.wait, part.wake
    watched = properties.free(range(SMALL.waiters), "watched", constant=True)
    armed, was_met = new_signal(1, "seen_armed"), new_signal(1, "was_met")
    wanted, late = new_signal(wait.payload.shape(), "wanted"), new_signal(range(2 * SMALL.waiters), "late_cycles")

    count = part.counters.read(m, wanted.counter)
    met = armed & (was_met | ((count - wanted.expected)[:_BITS] < 1 << _BITS - 1))
    offered = wake.valid & (wake.payload.waiter == watched)
    m.d.sync += [was_met.eq(met), late.eq(late + (met & (wake.ready | ~wake.valid)))]
    with m.If(offered & wake.ready):
        m.d.sync += [armed.eq(0), was_met.eq(0), late.eq(0)]
    with m.If(transfers(wait) & (wait.payload.waiter == watched)):
        m.d.sync += [armed.eq(1), wanted.eq(wait.payload)]
    properties.prove("never_wakes_early_or_twice", ~offered | was_met)
    properties.prove("wakes_within_its_bound", late <= SMALL.waiters + 1)

    busy, watching, due = (bits.bit_select(watched, 1) for bits in (waiters.busy, waiters.watching, waiters.due))
    remembered = Cat(waiters.waits).word_select(watched, len(wanted.as_value()))
    turns_to_go = (watched - wake.payload.waiter - 1)[: len(watched)]
    properties.prove("is_in_one_state", (busy == armed) & (watching + due + offered == armed))
    properties.prove("remembers_the_wait", ~armed | (remembered == wanted.as_value()))
    properties.prove("stops_watching_when_met", (was_met == (due | offered)) & (was_met | (late == 0)))
    properties.prove("takes_turns", ~due | (late + turns_to_go <= SMALL.waiters))

    properties.cover("armed_before_the_data", offered & (count == wanted.expected) & (count > 0))
    properties.cover(
        "armed_after_the_data", waiters.fresh.bit_select(watched, 1) & met & ~part.counters.changed & (count > 0)
    )
    properties.cover("met_across_the_wrap", offered & (count < wanted.expected))
    properties.cover("waits_for_its_turn", offered & (late > 2))


def conserves_credits(m: Any, properties: Properties) -> None:
    """These properties see only the ports."""
    part, _ = _surround(m, properties, CountedWrite)
    flit, credit = part.flit, part.credit
    watched = properties.free(range(SMALL.senders), "watched", constant=True)
    spent, spent_by_watched = (new_signal(range(2 * SMALL.credits), name) for name in ("spent", "spent_by_watched"))
    returning = credit.valid & (credit.payload.sender == watched)
    m.d.sync += [
        spent.eq(spent + flit.valid - transfers(credit)),
        spent_by_watched.eq(
            spent_by_watched + (flit.valid & (flit.payload.sender == watched)) - (returning & credit.ready)
        ),
    ]
    properties.assume("senders_keep_to_their_credits", ~flit.valid | (spent < SMALL.credits))
    properties.prove("the_buffer_never_overflows", ~flit.valid | flit.ready)
    properties.prove("no_sender_gains_a_credit", ~returning | (spent_by_watched > 0))

    # With memory idle and replies flowing, the ring has room again within two cycles.
    withheld = new_signal(3, "withheld_cycles")
    is_held_up = part.uncommitted.any() | ~part.write.ready | ~part.reply.ready
    m.d.sync += withheld.eq(Mux((spent > 0) & ~credit.valid & ~is_held_up, withheld + 1, 0))
    properties.prove("no_credit_is_lost", withheld <= 2)

    properties.cover("the_buffer_fills", ~flit.ready)
    properties.cover("a_credit_returns_as_one_is_spent", returning & credit.ready & flit.valid)


PROOFS = [
    Proof("counters", partial(counts_only_commits, CountedWrite), "induction", depth=8),
    Proof("waiters", wakes_on_time, "induction", depth=9),
    Proof("credits", conserves_credits, depth=9),
]
