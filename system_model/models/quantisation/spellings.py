"""Which spellings of a module one checkpoint can have. A pattern such as `.*gate` would also match other families'."""

from collections.abc import Collection, Iterable

# Each word that only some families use, and the usual words that it stands in for.
_FAMILY_WORDS = {
    "mixer": ("self_attn", "linear_attn", "mlp"),
    "feed_forward": ("mlp",),
    "block_sparse_moe": ("mlp",),
    "attn": ("self_attn",),
    "ffn": ("mlp",),
    "w1": ("gate_proj",),
    "w2": ("down_proj",),
    "w3": ("up_proj",),
}
_FUSED_WORDS = ("gate_up_proj", "qkv_proj")


def foreign_words(own_words: Collection[str], entries: Iterable[str]) -> set[str]:
    """Libraries rename and fuse modules as they load them, so a list that spells out such a word means it."""
    replaced = {word for own in own_words for word in _FAMILY_WORDS.get(own, ())}
    text = " ".join(entries)
    return {*_FAMILY_WORDS, *(word for word in (*replaced, *_FUSED_WORDS) if word not in text)} - set(own_words)
