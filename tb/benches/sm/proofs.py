"""A barrier flips exactly when its phase is complete, and loses no arrival and no byte.

The solver picks the barrier to watch. The ghost count sees only the ports, and adds up every source's handshake,
so an event that the arbiter takes and drops makes the two differ.
"""

from functools import partial
from typing import Any

from amaranth.hdl import Cat, Mux, signed

from ....rtl.sm.barriers import STATE, Barriers
from ....rtl.sm.layouts import ADDRESS_BITS
from ....rtl.toolkit.pipeline import named, new_signal, total
from ....rtl.toolkit.streams import transfers
from ...env.proof import Proof, Properties

BARRIERS = 3
"""No power of two, so that the decoder has a code to spare."""
SOURCES = 3
"""The first, a middle one and the last of the arbiter's."""
MOST_EARLY_BYTES = 1 << 27
"""How far copies may run ahead of the arrivals that expect them. It is over 100 times the largest shared memory."""
_GHOST_BYTES = signed(32)


def flips_exactly(kind: type[Barriers], m: Any, properties: Properties, *, lemmas: bool = True) -> None:
    """`owed` is the bytes that the phase expects, less those that copies have counted. Lemmas close the induction."""
    part = kind(BARRIERS, SOURCES)
    part.build(m)
    watched = properties.free(range(BARRIERS), "watched", constant=True)
    properties.assume("the_watched_barrier_exists", watched < BARRIERS)
    arrived, needed = new_signal(9, "seen_arrivals"), new_signal(8, "needed_arrivals")
    owed, parity = new_signal(_GHOST_BYTES, "owed_bytes"), new_signal(1, "parity")
    is_full = named(m, (arrived != 0) & (arrived == needed), "is_full")

    arrivals, needs, changes_bytes, overruns = [], [], [], []
    for number, source in enumerate(part.i):
        # Looser than the stream protocol, since no offer has to stand.
        event = properties.free(source.payload.shape(), f"event{number}")
        m.d.comb += [source.valid.eq(properties.free(1, f"valid{number}")), source.payload.eq(event)]
        is_here, is_arrival = transfers(source) & (event.barrier == watched), event.arrivals != 0
        properties.assume(f"source{number}_names_a_barrier", event.barrier < BARRIERS)
        properties.assume(f"source{number}_only_adds_as_it_arrives", is_arrival | (event.bytes <= 0))
        agrees = (arrived == 0) | is_full | (event.arrivals == needed)
        properties.assume(f"source{number}_agrees_on_the_arrivals", ~(is_here & is_arrival) | agrees)
        overruns.append(is_here & is_arrival & is_full)
        counts = named(m, is_here & ~overruns[-1], f"counts{number}")
        arrivals.append(counts & is_arrival)
        needs.append(Mux(arrivals[-1], event.arrivals, 0))
        changes_bytes.append(Mux(counts, event.bytes, 0))

    now_arrived = named(m, arrived + total(arrivals), "now_arrived", len(arrived))
    now_needed = named(m, Mux(arrived == 0, total(needs), needed), "now_needed", len(needed))
    now_owed = named(m, owed + total(changes_bytes), "now_owed", _GHOST_BYTES)
    completes = named(m, (now_arrived != 0) & (now_arrived == now_needed) & (now_owed == 0), "completes")
    properties.assume("copies_run_only_so_far_ahead", now_owed >= -MOST_EARLY_BYTES)
    completed, phase, old_phase = new_signal(1, "completed"), part.phases.bit_select(watched, 1), new_signal(1, "old")
    m.d.sync += [arrived.eq(Mux(completes, 0, now_arrived)), needed.eq(now_needed), owed.eq(now_owed)]
    m.d.sync += [parity.eq(parity ^ completes), completed.eq(completes), old_phase.eq(phase)]

    offers, flagged = Cat(each.valid for each in part.i), part.overrun & (part.overrun_barrier == watched)
    flipped = phase != old_phase
    properties.prove("never_flips_early", ~flipped | completed)
    properties.prove("flips_in_the_next_cycle", ~completed | flipped)
    properties.prove("shows_the_parity_of_its_phases", phase == parity)
    properties.prove("flags_each_overrun_and_nothing_else", flagged == Cat(overruns).any())
    properties.prove("takes_an_event_whenever_one_is_offered", offers.any() == Cat(map(transfers, part.i)).any())

    properties.cover("bytes_come_last", completes & is_full)
    properties.cover("bytes_come_first", completes & (owed < 0))
    properties.cover("three_arrivals_complete_a_phase", completes & (now_arrived == 3))
    properties.cover("a_second_phase_completes", flipped & ~phase)
    properties.cover("all_sources_offer_at_once", completes & offers.all())
    properties.cover("the_last_source_completes_a_phase", completes & transfers(part.i[SOURCES - 1]))
    properties.cover("a_phase_completes_beside_another", completes & part.phases.any() & ~phase)
    properties.cover("an_overrun", flagged)
    if not lemmas:
        return

    port = part.states.read_port(domain="comb")
    m.d.comb += port.addr.eq(watched)
    state = named(m, Mux(part.begun.bit_select(watched, 1), port.data, 0), "watched_state", STATE)
    properties.prove("loses_no_arrival", (state.arrived == arrived) & (state.all_arrived == is_full))
    properties.prove("loses_no_byte", state.bytes == owed)
    properties.prove("is_never_left_complete", (arrived <= needed) & ~(is_full & (owed == 0)))
    properties.prove("its_bytes_never_overflow", owed <= arrived << ADDRESS_BITS)


PROOFS = [Proof("barriers", partial(flips_exactly, Barriers), "induction", depth=6)]
