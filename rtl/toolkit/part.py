"""The base of every component, which lets an export write each distinct one only once."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

from amaranth.hdl import Instance, Module
from amaranth.lib import wiring


class Library(ABC):
    """An Amaranth platform that collects parts and hands back instances of them."""

    @abstractmethod
    def instantiate(self, part: "Part") -> Instance: ...


class Part(wiring.Component):
    """A component whose logic follows from its class and its `key`.

    Amaranth writes every instance as a module of its own, which for an 8 x 8 array is 64 copies of the cell.
    Under a `Library`, equal parts share one module; under any other platform a part is a plain component.
    Modules are kept between designs, so a key must cover all that lies inside, such as a table's contents.
    """

    def __init__(self, members: Mapping[str, wiring.Member], *, key: Hashable) -> None:
        self.key = key
        self._MustUse__silence = True  # a block may be built only to read its ports
        super().__init__(dict(members))

    @abstractmethod
    def build(self, m: Module) -> None:
        """Add the logic to the module `m`."""

    def elaborate(self, platform: object) -> Module | Instance:
        if isinstance(platform, Library):
            return platform.instantiate(self)
        m = Module()
        self.build(m)
        return m

    if TYPE_CHECKING:

        def __getattr__(self, port: str) -> Any: ...
