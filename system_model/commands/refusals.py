"""A refusal carries the notes that the answer would have had, since one of them may be its real cause."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from ...common.errors import InputError


@contextmanager
def noting_refusals(notes: Callable[[], Iterable[str]]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if added := " ".join(dict.fromkeys(notes())):
            error.args = (f"{str(error).removesuffix('.')}. Note: {added}",)
        raise
