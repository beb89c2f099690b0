"""A trace's `hash_ids`, whatever the tokens that each stands for, as the simulator's prefix blocks."""

from collections.abc import Sequence
from math import ceil

from .dates import Refusal
from .session import PREFIX_BLOCK_TOKENS

_Shapes = dict[tuple[int, int], int]
"""The first row with each pair of a prompt's tokens and its number of ids."""

_ANY_PROMPT_TOKENS = 1 << 30


def hash_block_size(
    inputs: Sequence[int], hashes: Sequence[Sequence[int]], given: int | None, usual: int, refuse: Refusal
) -> tuple[int, list[str]]:
    """The tokens that each id stands for, and notes on that. `usual` is the size in the layout's published traces."""
    shapes: _Shapes = {}
    for row, (tokens, ids) in enumerate(zip(inputs, hashes, strict=True)):
        if ids:
            shapes.setdefault((tokens, len(ids)), row)
    size = given or _inferred(shapes, usual, refuse)
    for (tokens, count), row in shapes.items():
        if _are_too_many(count, tokens, size):
            problem = f"{count} ids are too many for {tokens} tokens if each stands for {size}"
            raise refuse(row, f"{problem}; check the row, or give the right --hash-block-tokens")

    notes = []
    if size != usual and not given:
        notes.append(f"Each hash id is taken to stand for {size:,} tokens, since that fits the prompts' lengths.")
    if short := sum(0 < len(ids) < tokens // size for tokens, ids in zip(inputs, hashes, strict=True)):
        notes.append(
            f"At {size:,} tokens for each id, the hash ids cover only the start of {short:,} of the prompts, and the "
            "rest is never reused. If they stand for more, give --hash-block-tokens."
        )
    if size % PREFIX_BLOCK_TOKENS:
        notes.append(f"Prefixes are reused in whole blocks of {PREFIX_BLOCK_TOKENS} tokens, coarser than the hash ids.")
    return size, notes


def _inferred(shapes: _Shapes, usual: int, refuse: Refusal) -> int:
    """Most traces give a prompt's unfinished last block an id, and some do not."""
    last_named = _sizes(shapes, unnamed_blocks=0)
    either_way = _sizes(shapes, unnamed_blocks=1)
    if usual in either_way or not either_way:
        return usual
    for sizes in (last_named, either_way):
        power_of_two = 1 << (sizes.start - 1).bit_length()
        if power_of_two in sizes:
            return power_of_two
    sizes = last_named or either_way
    if len(sizes) == 1:
        return sizes[0]
    if not any(_are_too_many(count, tokens, usual) for tokens, count in shapes):
        return usual
    problem = f"each id could stand for {sizes[0]} to {sizes[-1]} tokens; give --hash-block-tokens"
    raise refuse(next(iter(shapes.values())), problem)


def _are_too_many(ids: int, tokens: int, size: int) -> bool:
    return ids > tokens // size + 1


def _sizes(shapes: _Shapes, unnamed_blocks: int) -> range:
    """The block sizes at which every id holds a token, and the ids leave out less than `unnamed_blocks` blocks."""
    least = max(ceil((tokens + unnamed_blocks) / (count + unnamed_blocks)) for tokens, count in shapes)
    most = min((tokens - 1) // (count - 1) if count > 1 else _ANY_PROMPT_TOKENS for tokens, count in shapes)
    return range(max(least, 1), most + 1)


def prefix_blocks(ids: tuple[int, ...], input_tokens: int, size: int) -> tuple[int, ...]:
    """A name for each whole block that the ids cover.

    An id may be a hash of its own text alone, but a KV cache also depends on the text before. So names are chained.
    """
    names, name, start = [], 0, 0
    for end_tokens in range(PREFIX_BLOCK_TOKENS, min(input_tokens, len(ids) * size) + 1, PREFIX_BLOCK_TOKENS):
        end = ceil(end_tokens / size)
        name, start = hash((name, ids[start:end])), end
        names.append(name)
    return tuple(names)
