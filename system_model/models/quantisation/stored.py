"""Giving each matrix of a model the dtype in which its checkpoint stores it."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from ..dtypes import BF16, Dtype
from ..model import Layer, Model
from ..sublayer import Sublayer
from .scheme import EVERY_LAYER, HEAD, ROUTED_EXPERTS, Scheme
from .spellings import foreign_words

_NUMBER = re.compile(r"\d+")
# Checkpoints rightly exclude these, which stay BF16 or are not counted at all.
_NEVER_QUANTISED = re.compile(
    r"norm|gate(?!_proj|_up)|router|embed|head|bias|conv1d|vis|audio|modal|projector|mtp|eh_proj|index|in_proj_[ab]"
    r"|hc_|hyper_connection|mapping_proj|res_proj|compressor|weights_proj|attn_m[hq]a|A_log|\.(b|[fg]_a)_proj"
)


def with_stored_dtypes(model: Model, scheme: Scheme, own_words: Collection[str]) -> Model:
    finder, depth = _Finder(scheme, own_words), len(model.layers)
    layers = tuple(finder.layer(layer, [f"layers.{index}"]) for index, layer in enumerate(model.layers))
    drafts = tuple(
        finder.layer(layer, [f"layers.{depth + index}", f"mtp.layers.{index}"])
        for index, layer in enumerate(model.draft_layers)
    )
    head = BF16 if model.tied_embeddings else finder.dtype([HEAD]) or BF16
    notes = (*scheme.notes, *finder.notes(), *model.notes)
    kv = scheme.kv or model.checkpoint_kv
    model = replace(model, checkpoint_kv=kv, engine_picks_inputs=scheme.engine_picks_inputs, notes=notes)
    marked = replace(model, layers=layers, draft_layers=drafts, stored_head=head)
    params = marked.stored_params(routed=False) + marked.stored_params(routed=True)
    if params.keys() == {BF16}:
        # A dtype that the user names then applies to every matrix, as in any unquantised model.
        return replace(model, checkpoint_dtype=BF16)
    return replace(marked, checkpoint_dtype=main_dtype(params))


def main_dtype(params: Counter[Dtype | None]) -> Dtype | None:
    """The quantised format that holds the most parameters."""
    return next((dtype for dtype, _ in params.most_common() if dtype not in (BF16, None)), None)


class _Finder:
    """Looks modules up, and remembers what it could not honour."""

    def __init__(self, scheme: Scheme, own_words: Collection[str]) -> None:
        self._scheme = scheme
        self._used = {EVERY_LAYER, ROUTED_EXPERTS, HEAD}
        self._disagreeing: list[str] = []
        # A list that treats some experts differently names them, so its first and last are looked up.
        entries = (*scheme.rules, *scheme.excluded.entries)
        self._foreign = foreign_words(own_words, entries)
        named = [int(n) for entry in entries for n in re.findall(r"experts\W+(\d{1,9})", entry)]
        self._experts = {min(named), max(named)} if named else set()

    def dtype(self, spellings: Sequence[str]) -> Dtype | None:
        spellings = [each for each in spellings if self._foreign.isdisjoint(each.split("."))] or spellings
        target, exclusion = self._scheme.targets.find(spellings), self._scheme.excluded.find(spellings)
        self._used.update(_NUMBER.sub("", entry) for entry in (target, exclusion) if entry)
        if exclusion:  # a list may name one matrix in several ways
            self._used.update(_NUMBER.sub("", self._scheme.excluded.find([each]) or "") for each in spellings)
        return BF16 if target is None or exclusion else self._scheme.rules[target].dtype

    def layer(self, layer: Layer, names: list[str]) -> Layer:
        return tuple(self._sublayer(sublayer, names) for sublayer in layer)

    def _sublayer(self, sublayer: Sublayer, layer_names: list[str]) -> Sublayer:
        stored = []
        for matrix, parts in sublayer.checkpoint_parts(self._experts).items():
            dtypes = [self.dtype([f"{layer}.{name}" for layer in layer_names for name in part]) for part in parts]
            if len(set(dtypes)) > 1:
                self._disagreeing.append(f"{layer_names[0]}.{parts[0][0]}")
            stored.append((matrix, dtypes[0]))
        return replace(sublayer, stored=tuple(stored))

    def notes(self) -> list[str]:
        notes = []
        if self._disagreeing:
            notes.append(
                f"The checkpoint mixes formats within {len(self._disagreeing):,} matrices that engines fuse. "
                f"Each takes the format of its first part, such as {self._disagreeing[0]}."
            )
        exclusions = [entry for entry in self._scheme.excluded.entries if not _NEVER_QUANTISED.search(entry)]
        for kind, entries in (("target", self._scheme.rules), ("exclusion", exclusions)):
            if unused := [entry for entry in entries if _NUMBER.sub("", entry) not in self._used]:
                others = f" and {len(unused) - 1:,} more" if len(unused) > 1 else ""
                notes.append(f"The checkpoint's {kind} {unused[0]!r:.80}{others} decided the format of no matrix here.")
        return notes
