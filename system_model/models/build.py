"""From a `config.json` to a stack of typed layers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...common.errors import InputError
from .config import PatternConfig, unmodelled_structures
from .families import FAMILIES, Family, find_family
from .layers import Layer, Model, Sublayer
from .quantisation import read_quantisation
from .sublayers import Shapes

_FULL = "full_attention"
_PATTERN_LETTERS = {"M": "mamba", "*": "attention", "-": "mlp", "E": "moe"}


def model_from_config(
    name: str, whole: Mapping[str, Any], source: object, sidecar: Mapping[str, Any] | None = None
) -> Model:
    """`sidecar` is the `hf_quant_config.json` beside the config."""
    family, document = _language_model(whole, source)
    shapes = Shapes(family, document, source)
    config, pattern = shapes.config, shapes.read(PatternConfig)
    layers, drafts = (_single_branch_layers if family.recurrent == "mamba" else _paired_layers)(shapes, pattern)
    quantisation = read_quantisation(document, sidecar, source)
    marked = tuple(quantisation.mark(index, layer) for index, layer in enumerate((*layers, *drafts)))

    notes = list(quantisation.notes)
    if "text_config" in whole or "vision_config" in whole:
        notes.append("Only the language model is counted, without a vision or audio tower.")
    if drafts:
        notes.append("Multi-token prediction layers are counted apart.")
    if document.get("hypothetical") is True:
        notes.append(f"{name} is hypothetical: no such model has been published.")
    return Model(
        name=name,
        hidden=config.hidden_size,
        vocabulary=config.vocab_size,
        tied_embeddings=config.tie_word_embeddings,
        layers=marked[: len(layers)],
        max_context=config.max_position_embeddings,
        notes=tuple(notes),
        draft_layers=marked[len(layers) :],
        checkpoint_dtype=quantisation.weights,
        checkpoint_kv=quantisation.kv,
    )


def _language_model(whole: Mapping[str, Any], source: object) -> tuple[Family, dict[str, Any]]:
    text = whole.get("text_config", whole)
    if not isinstance(text, Mapping):
        raise InputError(f"{source}: text_config must be an object")
    model_type = text.get("model_type", whole.get("model_type"))
    if not isinstance(model_type, str):
        raise InputError(f"{source} names no model_type; is it a Hugging Face config.json?")
    family = find_family(model_type)
    inherited = {key: whole[key] for key in ("tie_word_embeddings",) if key in whole}
    document = {**(family.defaults if family else {}), **inherited, **text}
    document["quantization_config"] = text.get("quantization_config") or whole.get("quantization_config")
    if structures := unmodelled_structures(document, recurrent=bool(family and family.recurrent)):
        raise InputError(f"{source}: {model_type!r:.60} has {' and '.join(structures)}, which is not modelled")
    if family is None:
        known = ", ".join(FAMILIES)
        raise InputError(f"{source}: model_type {model_type!r:.60} is not modelled; these are: {known}")
    if document.get("index_topk") and not family.latent:
        raise InputError(f"{source}: indexed attention is modelled only with MLA")
    if family.recurrent == "mamba" and isinstance(blocks := document.get("layers_block_type"), list):
        document.setdefault("num_hidden_layers", len(blocks))
    return family, document


def _paired_layers(shapes: Shapes, pattern: PatternConfig) -> tuple[list[Layer], list[Layer]]:
    """A mixer and then a feed-forward in each. Draft layers attend fully, and route if the model does."""
    depth, has_experts = shapes.config.num_hidden_layers, shapes.family.experts or shapes.config.enable_moe_block
    kinds = pattern.layer_types or [_implied_kind(shapes.family, pattern, index) for index in range(depth)]
    _require_depth(shapes, kinds)
    layers: list[Layer] = []
    for index, kind in enumerate([*kinds, *[_FULL] * shapes.config.num_nextn_predict_layers]):
        mixer = _mixer(shapes, pattern, kind, index)
        routes = has_experts and (index >= depth or shapes.routing.routes(index))
        layers.append((mixer, shapes.experts if routes else shapes.dense))
    return layers[:depth], layers[depth:]


def _implied_kind(family: Family, pattern: PatternConfig, index: int) -> str:
    if pattern.attention_chunk_size and pattern.no_rope_layers:
        # Despite the key's name, a 1 marks a layer with RoPE, and those are the chunked ones.
        return _FULL if pattern.no_rope_layers[index : index + 1] == [0] else "chunked_attention"
    if pattern.full_every and (index + 1) % pattern.full_every == 0:
        return _FULL
    if family.recurrent:
        return family.recurrent
    if pattern.attention_chunk_size:
        return "chunked_attention"
    slides = pattern.sliding_window and pattern.use_sliding_window and index >= pattern.max_window_layers
    return "sliding_attention" if slides else _FULL


def _mixer(shapes: Shapes, pattern: PatternConfig, kind: str, index: int) -> Sublayer:
    if shapes.family.latent:
        if kind in (_FULL, "indexed_attention", "deepseek_sparse_attention"):
            return shapes.latent(index)
    elif kind == _FULL:
        return shapes.grouped
    elif kind == shapes.family.recurrent:
        return shapes.linear_attention
    elif kind in ("sliding_attention", "chunked_attention"):
        chunked = kind == "chunked_attention"
        window = pattern.attention_chunk_size if chunked else pattern.sliding_window
        if not window:
            raise shapes.refusal(f"{kind} needs {'attention_chunk_size' if chunked else 'sliding_window'}")
        covers_all = window >= (shapes.config.max_position_embeddings or window + 1)
        return shapes.local if covers_all else replace(shapes.local, window=window, chunked=chunked)
    raise _unknown_kind(shapes, kind)


def _single_branch_layers(shapes: Shapes, pattern: PatternConfig) -> tuple[list[Layer], list[Layer]]:
    """Nemotron-H spells out its layers, and each is one branch."""

    def branch(kind: str) -> Sublayer:
        match _PATTERN_LETTERS.get(kind, kind):
            case "mamba" | "linear_attention":
                return shapes.mamba
            case "attention" | "full_attention":
                return shapes.grouped
            case "mlp":
                return shapes.dense
            case "moe":
                return shapes.experts
        raise _unknown_kind(shapes, kind)

    kinds = pattern.layer_types or list(pattern.hybrid_override_pattern or "")
    _require_depth(shapes, kinds)
    draft_kinds = pattern.mtp_layers_block_type or pattern.mtp_hybrid_override_pattern
    drafts = [tuple(map(branch, draft_kinds)) for _ in range(shapes.config.num_nextn_predict_layers)]
    return [(branch(kind),) for kind in kinds], drafts


def _require_depth(shapes: Shapes, kinds: list[str]) -> None:
    depth = shapes.config.num_hidden_layers
    if len(kinds) != depth:
        raise shapes.refusal(f"the list of layer types has {len(kinds)} entries, but num_hidden_layers is {depth}")


def _unknown_kind(shapes: Shapes, kind: str) -> InputError:
    return shapes.refusal(f"layers of type {kind!r:.40} are not modelled in this family")
