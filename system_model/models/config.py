"""The keys of a Hugging Face `config.json` that shape every model. Each type of layer declares its own further ones."""

from typing import Annotated, Any, TypeVar

from pydantic import AliasChoices, AliasPath, BaseModel, BeforeValidator, ConfigDict, Field

MAX_LAYERS = 4096

# Some tools save every number of a JSON file as 4096.0.
_WHOLE = BeforeValidator(lambda value: int(value) if isinstance(value, float) and value.is_integer() else value)
_T = TypeVar("_T")

Size = Annotated[int, Field(ge=1, le=1 << 24, strict=True), _WHOLE]
Count = Annotated[int, Field(ge=0, le=1 << 24, strict=True), _WHOLE]
PerLayer = Annotated[list[_T], Field(max_length=2 * MAX_LAYERS)]
"""The layers, and the multi-token prediction layers after them."""


def nested_key(table: str, key: str, *flat: str, default: object) -> Any:
    """A key inside a table of the config. `flat` is its name when transformers saves it outside."""
    return Field(default=default, validation_alias=AliasChoices(AliasPath(table, key), *flat))


class ConfigKeys(BaseModel):
    """Some keys of a config. The others (token ids, RoPE, training settings) don't change a shape, and are ignored."""

    # A model has few of the types of layer, so each schema is built when it is first used.
    model_config = ConfigDict(defer_build=True)


class Config(ConfigKeys):
    hidden_size: Size
    num_hidden_layers: Annotated[int, Field(ge=1, le=MAX_LAYERS, strict=True), _WHOLE]
    num_attention_heads: Size
    intermediate_size: Size | None = None
    intermediate_size_mlp: Size | None = None
    vocab_size: Size
    tie_word_embeddings: bool = False
    max_position_embeddings: Annotated[int, Field(ge=1, le=1 << 40)] | None = None
    attention_bias: bool = False
    mlp_bias: bool = False
    enable_moe_block: bool = False
    """Gemma 4's experts run beside its dense feed-forward, which therefore counts as a shared expert."""
    hc_mult: Count | None = None
    mhc: bool = True
    """Whether the residual is `hc_mult` streams."""
    attn_res_block_size: Size | None = None
    per_layer_config: dict[int, dict[str, Any]] | None = None
    """The keys in which single layers differ from the rest, by their depth."""
    num_nextn_predict_layers: Annotated[int, Field(ge=0, le=MAX_LAYERS, strict=True), _WHOLE] = Field(
        default=0,
        validation_alias=AliasChoices("num_nextn_predict_layers", "num_mtp_modules", "mtp_num_hidden_layers"),
    )


class PatternConfig(ConfigKeys):
    """Which kind of mixer each layer has."""

    layer_types: PerLayer[str] | None = Field(
        default=None, validation_alias=AliasChoices("layer_types", "layers_block_type")
    )
    hybrid_override_pattern: Annotated[str, Field(max_length=MAX_LAYERS)] | None = None
    mtp_hybrid_override_pattern: Annotated[str, Field(min_length=1, max_length=16)] = "*E"
    mtp_layers_block_type: Annotated[list[str], Field(max_length=16)] | None = None
    sliding_window: Count | None = None
    use_sliding_window: bool | None = True
    max_window_layers: Count = 0
    attention_chunk_size: Size | None = None
    no_rope_layers: PerLayer[int] | None = None
    full_every: Size | None = Field(
        default=None,
        validation_alias=AliasChoices(
            "_sliding_window_pattern", "no_rope_layer_interval", "sliding_window_pattern", "full_attention_interval"
        ),
    )
