"""A user's own Python model of one result, in the golden model's place."""

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any

from ...common.errors import InputError, look_up
from ...common.formats import Format
from .python_code import UserCode


@dataclass(frozen=True)
class Reference:
    """It travels as a name, and each simulator imports the file afresh."""

    path: Path
    function: str

    @classmethod
    def of(cls, text: str, folder: Path, arguments: Sequence[str]) -> "Reference":
        """`text` is FILE.py:FUNCTION. The function may take any of `arguments`, by name."""
        file, _, function = text.rpartition(":")
        if not (file and function.isidentifier()):
            raise InputError(f"a reference model is written FILE.py:FUNCTION, not {text!r:.60}")
        reference = cls((folder / file).absolute(), function)
        for name, each in inspect.signature(reference._loaded).parameters.items() if arguments else ():
            is_needed = each.default is each.empty and each.kind is not each.VAR_KEYWORD
            if is_needed and (name not in arguments or each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL)):
                raise InputError(f"{text} takes {each}, but a model gets only these, by name: {', '.join(arguments)}")
        return reference

    @cached_property
    def _loaded(self) -> Callable[..., Any]:
        with UserCode() as code:
            names = vars(code.import_file(self.path))
        functions = {name: each for name, each in names.items() if callable(each) and not name.startswith("__")}
        return look_up(f"function of {self.path.name}", self.function, functions)

    @cached_property
    def _wanted(self) -> Callable[[str], bool]:
        parameters = inspect.signature(self._loaded).parameters
        takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        return lambda name: takes_all or name in parameters

    def __reduce__(self) -> tuple[type, tuple[Path, str]]:
        return Reference, (self.path, self.function)

    def __call__(self, result: Format, **arguments: Any) -> int:
        sys.path.insert(0, str(self.path.parent))  # the function may import its neighbours only when it is called
        try:
            code = self._loaded(**{name: value for name, value in arguments.items() if self._wanted(name)})
        finally:
            sys.path.remove(str(self.path.parent))
        if not isinstance(code, Integral) or not 0 <= int(code) < 1 << result.bits:
            raise InputError(f"{self} must return the bits of a {result.name} value as an integer, not {code!r:.60}")
        return int(code)

    def __str__(self) -> str:
        return f"{self.path.name}:{self.function}"
