"""What one run of Yosys takes: a whole design, or one of its modules with the others as black boxes."""

import re
from dataclasses import dataclass

from ..sim.cache import digest
from ..sim.verilog import Verilog


@dataclass(frozen=True)
class Unit:
    top: str
    text: str
    black_boxes: tuple[str, ...] = ()


class Hierarchy:
    def __init__(self, design: Verilog) -> None:
        self.top, self.text = design.top, "".join(design.files.values())
        modules = re.finditer(r"^module (\w+).*?^endmodule", self.text, re.MULTILINE | re.DOTALL)
        self._texts = {module[1]: module[0] for module in modules}
        instance = re.compile(rf"^\s*({'|'.join(self._texts)})\s+\\?([^\s(]+)\s*\(", re.MULTILINE)
        self._instances = {
            module: {name: kind for kind, name in instance.findall(text)} for module, text in self._texts.items()
        }

    def flat(self) -> Unit:
        return Unit(self.top, self.text)

    def by_module(self) -> list[Unit]:
        """The distinct units, with the top last."""
        return list(dict.fromkeys(self.units().values()))

    def units(self) -> dict[str, Unit]:
        """The unit of each module. It is named after its contents, so one that recurs in another design is known."""
        units: dict[str, Unit] = {}
        own_text: dict[str, str] = {}

        def visit(module: str) -> None:
            if module in units:
                return
            children = list(dict.fromkeys(self._instances[module].values()))
            text = self._texts[module].replace(module, "@", 1)
            for child in children:
                visit(child)
                text = re.sub(rf"\b{child}\b", units[child].top, text)
            name = f"unit_{digest(text)}"
            own_text[name] = text.replace("@", name, 1) + "\n"
            inner = tuple(dict.fromkeys(units[child].top for child in children))
            units[module] = Unit(name, "".join(own_text[each] for each in (*inner, name)), inner)

        visit(self.top)
        return units

    def module_of(self, signal: str) -> str:
        """The module that holds a signal of the flattened design, such as `mesh.cell_0_0.block0.sum`."""
        module = self.top
        for instance in signal.split(".")[:-1]:
            module = self._instances[module].get(instance, module)
        return module
