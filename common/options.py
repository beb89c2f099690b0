"""Options that are declared once, as fields of a dataclass, for both a Python function and its command."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import MISSING, dataclass, field, fields
from functools import cache, wraps
from types import NoneType
from typing import Annotated, Any, ClassVar, NamedTuple, ParamSpec, TypeVar, dataclass_transform, get_args, get_origin

from .arguments import public_command
from .errors import require_choice, require_range, require_whole

Arguments = ParamSpec("Arguments")
GroupT = TypeVar("GroupT", bound="OptionGroup")
ResultT = TypeVar("ResultT")

# These limits suit most options.
COUNT = (1, 10**9)
AMOUNT = (0, 1e9)
POSITIVE_AMOUNT = (1e-6, 1e9)
SHARE = (0, 1)


@dataclass(frozen=True)
class Option:
    """The second half of a field's `Annotated[type, Option(...)]`. A field without one gets no flag."""

    help: str
    limits: tuple[float, float | None] | None = None
    """The least and the greatest value. A field of type int also refuses a fraction."""
    choices: Collection[str] = ()
    flags: tuple[str, ...] = ()
    """The spellings, where the field's name is not the only one."""
    metavar: str | None = None

    def checked(self, name: str, types: tuple[Any, ...], value: Any) -> Any:
        if self.choices:
            require_choice(name, value, self.choices)
        if self.limits:
            require_range(name, value, *self.limits)
            if int in types:
                require_whole(name, value)
                return int(value)
        return value


class Declared(NamedTuple):
    parameter: inspect.Parameter
    option: Option | None


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(field,))
class OptionGroup:
    """Each subclass is a frozen dataclass. A command's options are one class that inherits from each of its groups.

    A field is a keyword and a flag, unless `field(kw_only=False)` makes it an argument by position.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        # Nothing compares or prints options, and making those methods would slow every command's start.
        dataclass(cls, frozen=True, kw_only=True, eq=False, repr=False)

    def __post_init__(self) -> None:
        for parameter, option in declared(type(self)):
            value, types = getattr(self, parameter.name), get_args(parameter.annotation) or (parameter.annotation,)
            if option and not (value is None and NoneType in types):
                vars(self)[parameter.name] = option.checked(parameter.name, types, value)

    def group(self, kind: type[GroupT]) -> GroupT:
        """Only the options of one group, for the code that reads them."""
        return kind(**{each.name: getattr(self, each.name) for each in fields(kind)})


@cache
def declared(kind: type[OptionGroup]) -> list[Declared]:
    """The positional options first, then each group's in the order of the class's bases."""
    by_name = {each.name: each for each in fields(kind)}
    found = []
    for each in (by_name[name] for name in dict.fromkeys(_field_names(kind))):
        annotation, option = get_args(each.type) if get_origin(each.type) is Annotated else (each.type, None)
        passed = inspect.Parameter.KEYWORD_ONLY if each.kw_only else inspect.Parameter.POSITIONAL_OR_KEYWORD
        default = inspect.Parameter.empty if each.default is MISSING else each.default
        found.append(Declared(inspect.Parameter(each.name, passed, default=default, annotation=annotation), option))
    return sorted(found, key=lambda each: each.parameter.kind)


def _field_names(kind: type) -> list[str]:
    inherited = [name for base in kind.__bases__ for name in _field_names(base)]
    return inherited + [name for name in inspect.get_annotations(kind) if not name.startswith("_")]


def keyword_front(
    options: Callable[Arguments, GroupT],
) -> Callable[[Callable[[GroupT], ResultT]], Callable[Arguments, ResultT]]:
    """Turn a function of one options object into one that takes each option as an argument.

    Type checkers, editors, `help` and `inspect.signature` all see those arguments, and each is checked.
    """

    def decorate(command: Callable[[GroupT], ResultT]) -> Callable[Arguments, ResultT]:
        parameters = [each.parameter for each in declared(options)]  # pyright: ignore[reportArgumentType]
        result = command.__annotations__["return"]
        signature = inspect.Signature(parameters, return_annotation=result)

        @wraps(command)
        def front(*args: Arguments.args, **kwargs: Arguments.kwargs) -> ResultT:
            try:
                signature.bind(*args, **kwargs)
            except TypeError as error:  # the class's own error would not name the function that was called
                raise TypeError(f"{command.__name__}() {error}") from None
            return command(options(*args, **kwargs))

        vars(front)["__signature__"] = signature
        front.__annotations__ = {each.name: each.annotation for each in parameters} | {"return": result}
        return public_command(front)

    return decorate
