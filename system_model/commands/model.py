"""`model`: a model's size, in its parameters and its KV cache."""

from collections import Counter
from dataclasses import dataclass

from ...common.blocks_file import given_blocks
from ...common.options import keyword_front
from ...common.result import Result
from ...common.short_form import ShortForm
from ..constants.calibration_file import load_calibration
from ..hardware.catalog import load_system
from ..hardware.given_figures import unused_figures
from ..models.catalog import load_model
from ..models.dtypes import Dtype, cache_dtype
from ..models.model import Model, context_notes
from .options import ModelAndSystem, ModelOptions


@dataclass(frozen=True)
class ModelSummary(Result):
    """A model's parameters, and the size of one sequence's KV cache."""

    name: str
    total_params: int
    active_params: int
    """All parameters but those of the routed experts that a token skips."""
    active_params_without_embedding: int
    """This also leaves out the input table, of which a token reads one row. Some publishers count this way."""
    draft_params: int
    """The parameters of the multi-token prediction layers, which no other count includes."""
    kv_bytes_per_sequence: int
    """This includes index keys and recurrent state, which keep their own formats."""
    context: int
    """The tokens in that sequence."""
    kv_dtype: str
    checkpoint_dtype: str | None
    """None unless the config names a quantisation."""
    hidden_size: int
    layers: int
    sublayers: dict[str, int]
    """How many sublayers there are of each kind."""
    notes: tuple[str, ...]
    unused: list[str]
    """The blocks file's figures that could change no other answer on the default system either."""

    def _short_form(self) -> ShortForm:
        figures = self._figures("total_params", "active_params", "layers", "kv_bytes_per_sequence")
        return ShortForm(f"{self.name}, with {self.context:,} tokens of KV in {self.kv_dtype}", figures)


@keyword_front(ModelOptions)
def model(options: ModelOptions) -> ModelSummary:
    """A model's size. `name` is built in, a `config.json`, a folder with one, or a Hugging Face id.

    `blocks` and `calibration` are checked, as by every rack command, but no size depends on them.
    """
    blocks = given_blocks(options.blocks)
    unused = unused_figures(blocks, load_system(ModelAndSystem.system)) if blocks else []
    load_calibration(options.calibration)
    kv = cache_dtype(options.kv_dtype)
    given = [name for name in ("blocks", "calibration") if getattr(options, name) is not None]
    notes = [f"The given {name} file has no effect on a model's size." for name in given]
    return _summarise(load_model(options.name), options.context, kv, notes, unused)


def _summarise(model: Model, context: int, kv: Dtype, notes: list[str], unused: list[str]) -> ModelSummary:
    own_embedding = 0 if model.tied_embeddings else model.vocabulary * model.hidden
    active = model.params(active=True)
    sublayers = Counter(sublayer.describe() for layer in model.layers for sublayer in layer)
    return ModelSummary(
        name=model.name,
        total_params=model.params(),
        active_params=active,
        active_params_without_embedding=active - own_embedding,
        draft_params=model.draft_params(),
        kv_bytes_per_sequence=round(model.cache_bytes(context, kv)),
        context=context,
        kv_dtype=kv.name,
        checkpoint_dtype=model.checkpoint_dtype.name if model.checkpoint_dtype else None,
        hidden_size=model.hidden,
        layers=len(model.layers),
        sublayers=dict(sublayers),
        notes=(*model.notes, *context_notes(model, context), *notes),
        unused=unused,
    )
