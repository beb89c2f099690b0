"""What a layer's reader is given: a `config.json`, and what its family implies."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ...common.errors import InputError
from ...common.schema import ModelT, validate
from .config import Config
from .dtypes import Dtype
from .sublayer import Sublayer

LayerReader = Callable[["ConfigReader", int], Sublayer]
"""Reads one branch of the layer at this depth."""

_WHOLE_MODEL_KEYS = ("skip", "hidden_size", "vocab_size", "num_hidden_layers", "layer_types", "enable_moe_block")


@dataclass(frozen=True)
class Family:
    """What a `model_type` implies, but its `config.json` doesn't say."""

    layer_types: Mapping[str, LayerReader]
    """The reader for each name that the config's list of layers may hold."""
    read_kinds: Callable[["ConfigReader"], list[str]] | None = None
    """Lists the layers' types, in a family that has its own keys or its own default for that."""
    draft_kind: str = "full_attention"
    dense_draft: bool = False
    structures: tuple[str, ...] = ()
    """The keys that are modelled in this family, and would name a structure of an unknown kind in another."""
    single_branch: bool = False
    """Each layer is the one branch that its name says. Otherwise a feed-forward or experts follow that branch."""
    latent: bool = False
    indexed: bool = False
    experts: bool = False
    recurrent: str | None = None
    """The type of the layers between those with full attention, if it is a recurrent one."""
    gated: bool = True
    """Whether its feed-forwards and experts have a gate."""
    qk_norm: Literal["per_head", "per_layer"] | None = None
    qkv_bias: bool = False
    output_bias: bool = True
    """Whether `attention_bias` reaches the output projection too."""
    post_norms: bool = False
    """A second norm after each branch."""
    sinks: bool = False
    expert_biases: bool = False
    shared_gate: bool = False
    weighs_last_streams: bool = False
    """After its last hyper-connection, the streams are joined by learned weights and not by their mean. Its draft
    layers then take the streams themselves."""
    kv: Dtype | None = None
    """The format of the KV cache, if the model was built for one."""
    mxfp4_is_for_experts: bool = False
    """Engines read its compressed-tensors MXFP4 as they do gpt-oss's, with only the routed experts quantised."""
    own_keys: Mapping[str, str] = field(default_factory=dict)
    """Its unusual keys, each with the usual key whose place it takes."""
    own_words: tuple[str, ...] = ()
    """The unusual words in its modules' names; see `quantisation/spellings.py`."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """What the transformers library takes for a key that is left out."""

    def assuming(self, **defaults: Any) -> "Family":
        return replace(self, defaults={**self.defaults, **defaults})


class ConfigReader:
    """Keys are checked when a layer first needs them, so a config need only describe the types that it has."""

    def __init__(self, family: Family, document: Mapping[str, Any], source: object) -> None:
        self.family, self.document, self._source = family, document, source
        self.notes: list[str] = []
        """A sentence on each key that has no effect. The readers of single layers add to the same list."""
        self._checked: dict[type, Any] = {}
        self.config = self.read(Config)
        self.post_norm_params = self.config.hidden_size if family.post_norms else 0

    def read(self, schema: type[ModelT]) -> ModelT:
        if schema not in self._checked:
            self._checked[schema] = validate(schema, self.document, self._source)
        return self._checked[schema]

    def of_layer(self, index: int) -> "ConfigReader":
        """The config as the layer at this depth sees it."""
        own = (self.config.per_layer_config or {}).get(index)
        if not own:
            return self
        if refused := [key for key in _WHOLE_MODEL_KEYS if own.get(key) not in (None, [], self.document.get(key))]:
            raise self.refusal(f"a layer with its own {refused[0]} (per_layer_config) is not modelled")
        return self.with_keys(own, f"per_layer_config.{index}")

    def with_keys(self, own: Mapping[str, Any], whose: str) -> "ConfigReader":
        reader = ConfigReader(self.family, {**self.document, **own}, f"{self._source}: {whose}")
        reader.notes = self.notes
        return reader

    def branch(self, layer_type: str, index: int) -> Sublayer:
        if layer_type not in self.family.layer_types:
            raise self.refusal(f"layers of type {layer_type!r:.40} are not modelled in this family")
        return self.family.layer_types[layer_type](self, index)

    def note_unused(self, key: str, cause: str) -> None:
        if (note := f"The config's {key} has no effect, since {cause}.") not in self.notes:
            self.notes.append(note)

    def refusal(self, cause: str) -> InputError:
        return InputError(f"{self._source}: {cause}")
