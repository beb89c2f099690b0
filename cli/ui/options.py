"""The options of `ui`."""

from collections.abc import Callable
from typing import Annotated

from ...common.options import Option, OptionGroup


class UiOptions(OptionGroup):
    port: Annotated[int, Option("The port on 127.0.0.1; 0 takes a free one.", (0, 65535))] = 8072
    no_browser: Annotated[bool, Option("Print the address without opening it.")] = False
    on_ready: Callable[[str], None] = print
    """Is given the page's address, once that can be opened."""
