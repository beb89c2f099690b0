"""All of a node but its SMs and its memory."""

from amaranth.hdl import Module
from amaranth.lib.wiring import In

from ...common.parameters.node import NodeParameters
from ..counted_write import CountedWrite
from ..toolkit.part import Part
from ..toolkit.routing import join
from .launcher import Launcher
from .sender import Sender


class Hub(Part):
    """A launcher, a sender and a `counted_write` receiver, whose wake-ups release the launcher's tiles.

    Each stream of a link leaves as `NAME_out`, and must reach the `NAME_in` of the node that it names.
    """

    def __init__(self, parameters: NodeParameters, nodes: int) -> None:
        launcher, sender = Launcher(parameters), Sender(parameters.receiver(nodes))
        receiver = CountedWrite(parameters.receiver(nodes))
        self._parts = {"launcher": launcher, "sender": sender, "receiver": receiver}
        self._ports: dict[str, tuple[Part, str]] = {
            **{name: (launcher, name) for name in ("tile", "done", "place", "release")},
            **{name: (sender, name) for name in ("line", "answer", "flag")},
            **{name: (receiver, name) for name in ("wait", "write", "commit")},
            "flit_out": (sender, "flit"),
            "flit_in": (receiver, "flit"),
            "credit_out": (receiver, "credit"),
            "credit_in": (sender, "credit"),
            "reply_out": (receiver, "reply"),
            "reply_in": (sender, "reply"),
        }
        members = {name: part.signature.members[port] for name, (part, port) in self._ports.items()}
        # Both ends of a link have the same bits, and take the sender's names for them.
        for name in ("flit_in", "credit_out", "reply_out"):
            members[name] = sender.signature.members[self._ports[name][1]].flip()
        super().__init__(members, key=(parameters.without_latencies(), nodes))

    def build(self, m: Module) -> None:
        for name, part in self._parts.items():
            m.submodules[name] = part
        join(m, self._parts["receiver"].wake, self._parts["launcher"].wake)
        for name, (part, port) in self._ports.items():
            ends = getattr(self, name), getattr(part, port)
            join(m, *(ends if self.signature.members[name].flow == In else ends[::-1]))
