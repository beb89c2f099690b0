"""What every command prints: a table for people, or one JSON object for scripts."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Protocol, TypeVar

import typer
from pydantic_core import to_jsonable_python

if TYPE_CHECKING:
    from rich.console import Console

T = TypeVar("T")

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]

_PIPE_WIDTH = 200


def _console(*, stderr: bool = False) -> "Console":
    from rich.console import Console  # a script that asks for JSON never waits for this import

    # Markup is off so that a user's file or model name is never read as styling.
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    return console


def say(text: str = "") -> None:
    """One unwrapped line of the result, so that a printed command can be pasted."""
    _console().print(text, soft_wrap=True)


def progress(text: str) -> None:
    """Progress goes to standard error, and leaves standard output to the result."""
    _console(stderr=True).print(text, style="dim", soft_wrap=True)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> None:
    """The first `text_columns` columns are set left, and the figures after them right."""
    from rich import box
    from rich.table import Table

    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, min_width=min(len(title), 80))
    for index, name in enumerate(header):
        table.add_column(name, justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    console = _console()
    with console.capture() as capture:
        console.print(table)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()))


def say_left_out(reasons: Mapping[str, str]) -> None:
    for block, reason in reasons.items():
        say(f"Left out {block}: {reason}.")


def say_narrowed(not_tested: Sequence[str], checked_against: str | None = None, notes: Iterable[str] = ()) -> None:
    """What a reader must know before they trust a result on a user's design."""
    if checked_against:
        say(f"Results were compared with {checked_against}.")
    if not_tested:
        say("The design's port map narrows the tests. They left out:")
        say("\n".join(f"  - {line}" for line in not_tested))
    for note in notes:
        say(note)


def _json_text(result: object) -> str:
    """It is plain ASCII, with null for a number that is not finite, so any script in any locale can read it."""
    plain = json.loads(json.dumps(to_jsonable_python(result)), parse_constant=lambda _: None)
    return json.dumps(plain, indent=2)


def finish(result: T, as_json: bool, show: Callable[[T], None], *, passed: bool = True) -> None:
    """Print a command's result (a dataclass or a pydantic model); a failed check exits with 1."""
    if as_json:
        print(_json_text(result))
    else:
        show(result)
    if not passed:
        raise typer.Exit(1)


def or_none(value: float | None, style: str) -> str:
    """A table's cell for a figure that some results lack."""
    return "none" if value is None else format(value, style)


class Powered(Protocol):
    @property
    def power_status(self) -> str: ...
    @property
    def tokens_per_joule(self) -> float: ...
    @property
    def tokens_per_s_per_mw(self) -> float: ...


def say_power(result: Powered, gpu_w: float, more: str = "") -> None:
    say(f"Power, {result.power_status}: {gpu_w:,.0f} W a GPU{more}")
    say(
        f"At the wall: {result.tokens_per_joule:,.3g} tokens a joule, "
        f"and {result.tokens_per_s_per_mw:,.0f} tokens/s for each megawatt provided"
    )
