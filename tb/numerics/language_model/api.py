"""`run-model`: from a checkpoint and a prompt to the next tokens."""

import hashlib
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from ....common.arguments import public_command
from ....common.errors import InputError, require_choice, require_range
from ....common.files import PathLike
from ....common.jobs import Progress, silent
from ....common.presets import DEFAULT_PRESET, Design, Overrides
from ....common.result import Result
from ....common.short_form import ShortForm
from ....golden.sm.host_memory import HostMemory
from .config import GenerationConfig, LlamaConfig, read_config, read_generation_config
from .decoder import Decoder
from .engine import Engine, model_sm
from .files import ModelFiles, tokenizer_errors
from .weights import Weights

if TYPE_CHECKING:
    from tokenizers import Tokenizer


class RunModelResult(Result, BaseModel):
    """The text that the model generated."""

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True)

    prompt: str
    prompt_token_ids: list[int]
    text: str
    """What follows the prompt."""
    token_ids: list[int]
    """The generated tokens. If one ends the text, it is the last."""
    logits: np.ndarray = Field(exclude=True, repr=False)
    """The float32 logits [tokens, vocabulary] from which each token was picked."""
    logits_sha256: str
    """The hash of the logits' little-endian bytes, row after row."""
    stopped_at_eos: bool
    layers: int
    on: str
    cycles: int | None
    """On RTL, the cycles of all kernels, one after another on one SM."""
    cycles_by_kernel: dict[str, int] | None
    notes: list[str]

    def _short_form(self) -> ShortForm:
        figures = self._figures("prompt", "text", "layers", "cycles", "logits_sha256")
        return ShortForm(f"Tokens generated on {self.on}", figures)


@public_command
def run_model(
    model: PathLike,
    *,
    prompt: str = "The capital of France is",
    tokens: int = 1,
    layers: int | None = None,
    on: str = "golden",
    preset: str = DEFAULT_PRESET,
    overrides: Overrides = (),
    progress: Progress = silent,
) -> RunModelResult:
    """Continue `prompt` by up to `tokens` tokens, each the likeliest. `model` is a folder or a Hugging Face id.

    `layers` runs only the first so many, which is quick but no longer the model.
    """
    require_choice("--on", on, ("golden", "verilator"))
    require_range("--tokens", tokens, 1)
    design = Design.of(preset, overrides)
    model_sm(design, on)  # bad settings are refused before anything is fetched
    files = ModelFiles(model)
    config = read_config(files.require("config.json"))
    layers = config.num_hidden_layers if layers is None else layers
    require_range("--layers", layers, 1, config.num_hidden_layers)
    generation, tokenizer = read_generation_config(files.find("generation_config.json")), files.tokenizer()
    prompt_ids = _encoded(tokenizer, prompt, config, tokens)

    memory, checkpoint = HostMemory(), files.checkpoint()
    progress(f"loading the weights of {model}")
    weights = Weights(memory, checkpoint, config, layers)
    engine = Engine(design, on, memory.data.size, progress)
    positions = len(prompt_ids) + tokens - 1
    decoder = Decoder(engine.sm, memory, config, weights, positions=positions, pass_tokens=len(prompt_ids))

    token_ids, rows, ends = list[int](), list[np.ndarray](), generation.eos_token_id or config.eos_token_id
    while len(token_ids) < tokens and not (token_ids and token_ids[-1] in ends):
        title = f"token {len(token_ids) + 1} of {tokens}"
        rows.append(decoder.forward(token_ids[-1:] or prompt_ids, partial(engine.run, title=title))[-1])
        if not np.isfinite(rows[-1]).all():
            raise InputError(f"the logits for {title} are not finite; {model} may hold an infinity or a NaN")
        token_ids.append(int(rows[-1].argmax()))
        progress(f"{title}: {tokenizer.decode(token_ids[-1:], skip_special_tokens=False)!r}")

    logits, stopped = np.stack(rows).astype("<f4"), token_ids[-1] in ends
    notes = [*checkpoint.notes, *weights.notes(), *_notes(config, generation, layers, stopped), *engine.notes()]
    if nameless := [each for each in token_ids if tokenizer.id_to_token(each) is None]:
        notes.append(f"The tokenizer has no token {nameless[0]}, so the text leaves it out.")
    return RunModelResult(
        prompt=prompt,
        prompt_token_ids=prompt_ids,
        text=_continuation(tokenizer, prompt_ids, token_ids[:-1] if stopped else token_ids),
        token_ids=token_ids,
        logits=logits,
        logits_sha256=hashlib.sha256(logits.tobytes()).hexdigest(),
        stopped_at_eos=stopped,
        layers=layers,
        on=on,
        cycles=engine.cycles_by_kernel.total() or None,
        cycles_by_kernel=dict(engine.cycles_by_kernel) or None,
        notes=notes,
    )


def _encoded(tokenizer: "Tokenizer", prompt: str, config: LlamaConfig, tokens: int) -> list[int]:
    with tokenizer_errors(f"the tokenizer cannot encode the prompt {prompt!r:.60}"):
        ids = tokenizer.encode(prompt).ids
    if not ids:
        raise InputError("the prompt has no token; give --prompt some text")
    if max(ids) >= config.vocab_size:
        raise InputError(f"the tokenizer gives the token {max(ids)}, and the model has only {config.vocab_size}")
    if len(ids) + tokens - 1 > config.max_position_embeddings:
        raise InputError(
            f"a prompt of {len(ids):,} tokens and {tokens:,} more need over "
            f"the model's {config.max_position_embeddings:,} positions"
        )
    return ids


def _continuation(tokenizer: "Tokenizer", prompt_ids: list[int], token_ids: list[int]) -> str:
    """The tokens are decoded after the prompt, as some tokenizers drop the space with which a text begins."""
    before, whole = (tokenizer.decode(ids, skip_special_tokens=False) for ids in (prompt_ids, prompt_ids + token_ids))
    return whole[len(before) :] if whole.startswith(before) else tokenizer.decode(token_ids, skip_special_tokens=False)


def _notes(config: LlamaConfig, generation: GenerationConfig, layers: int, stopped: bool) -> Iterator[str]:
    if stopped:
        yield "The model ended its text: the last token is an end of sequence."
    if layers < config.num_hidden_layers:
        yield f"Only {layers} of {config.num_hidden_layers} layers ran, so this is not what the model would say."
    if keys := generation.unused_keys:
        yield f"The likeliest token was taken, so these generation settings had no effect: {', '.join(keys)}."
