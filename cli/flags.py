"""A command's flags, derived from the options that its Python function takes."""

import inspect
from collections.abc import Callable, Iterable
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import typer

from ..common.options import Declared, OptionGroup, declared
from .output import AsJson

Body = Callable[[dict[str, Any], bool], None]
"""A command's body is given the arguments for its Python function, and whether to print JSON."""


def command(app: typer.Typer, options: type[OptionGroup]) -> Callable[[Body], Body]:
    """Add the decorated function to `app`, under its own name and with its docstring as the help."""

    def add(body: Body) -> Body:
        def run(*, as_json: bool, **arguments: Any) -> None:
            body(arguments, as_json)

        parameters = [_parameter(each) for each in declared(options) if each.option]
        parameters.append(
            inspect.Parameter("as_json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=AsJson)
        )
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        app.command(body.__name__.replace("_", "-"), help=inspect.getdoc(body))(run)
        return body

    return add


def _parameter(declaration: Declared) -> inspect.Parameter:
    parameter, option = declaration
    assert option
    text = f"{option.help} One of: {', '.join(option.choices)}." if option.choices else option.help
    if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
        flag = typer.Argument(help=text, metavar=option.metavar)
    else:
        spellings = option.flags
        if parameter.default is False and not spellings:  # else typer would add a --no- form, which changes nothing
            spellings = (f"--{parameter.name.replace('_', '-')}",)
        flag = typer.Option(*spellings, help=text, metavar=option.metavar)
    return parameter.replace(annotation=Annotated[_flag_type(parameter.annotation), flag])


def _flag_type(annotation: Any) -> Any:
    """Whatever is not a number or a switch reaches the function as text, such as a file's name."""
    members = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    if any(get_origin(member) in (tuple, list, set, dict) for member in members):
        raise TypeError(f"an option of type {annotation} has no flag; declare Iterable for several pieces of text")
    if any(get_origin(member) is Iterable for member in members):
        return list[str]
    return next((member for member in members if member in (bool, int, float)), str)
