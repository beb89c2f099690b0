"""How a worker cuts prompts and batches into passes, and the price of one pass."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from math import ceil
from typing import NamedTuple

from ..constants.engine_defaults import PREFILL_GRAPH_TOKENS
from ..costs.device import Device, cached_cost
from ..forward.step import draft_pass, layers_pass, pipeline_sends
from ..forward.worker import Worker
from ..workloads.batch import Batch
from ..workloads.tail import Tail
from .step_time import PricedStep, priced_step


def chunk_count(worker: Worker, isl: float, tail: Tail | None = None) -> float:
    """A prompt's last chunk shares its step with the next prompt's first, so it counts as a part of one."""
    return tail.chunks(worker.chunk_tokens) if tail else max(isl / worker.chunk_tokens, 1)


def chunk_length(worker: Worker, isl: float, tail: Tail | None = None) -> float:
    """The tokens of the mean chunk."""
    return isl / tail.chunks(worker.chunk_tokens) if tail else min(isl, worker.chunk_tokens)


def middle_chunk(worker: Worker, isl: float, prompts: float, ranks: int, tail: Tail | None = None) -> Batch:
    """The chunk that stands for all of a prompt's, whose times grow in line with the tokens before them.

    The first stage runs each chunk, and then the later stages run the last, which is the slowest. So in a pipeline
    this chunk lies somewhat past the middle.
    """
    chunk, drains = mean_chunk(worker, isl, prompts, ranks, tail), worker.layout.pp - 1
    chunks = chunk_count(worker, isl, tail)
    return chunk._replace(past_tokens=chunk.past_tokens * (1 + drains / (chunks + drains)))


def mean_chunk(worker: Worker, isl: float, prompts: float, ranks: int, tail: Tail | None = None) -> Batch:
    """The chunk with the mean work of a prompt's. The mean input token attends to half of the prompt that it is in."""
    new_tokens, own_prompt = chunk_length(worker, isl, tail), tail.prefilling_isl if tail else isl
    return Batch(prompts, prompts * ranks, new_tokens, max(own_prompt - new_tokens, 0) / 2)


def prefill_step(worker: Worker, batch: Batch) -> PricedStep:
    device = worker.device
    step = _step(device, worker, batch, 0)
    on_hopper, later = PREFILL_GRAPH_TOKENS[device.settings.engine]
    if batch.tokens <= (on_hopper if device.architecture == "hopper" else later):
        return step._replace(totals=step.totals.in_graph_pieces())
    return step


class MicroBatches(NamedTuple):
    batch: Batch
    number: int


def micro_batches(worker: Worker, sequences: int, running: int, context: float, draft_tokens: int) -> MicroBatches:
    """A pipeline keeps its stages busy with one micro-batch each. A sequence verifies its draft with its own token."""
    number = min(worker.layout.pp, sequences)
    batch = Batch(ceil(sequences / number), ceil(running / number), 1 + draft_tokens, context, decode=True)
    return MicroBatches(batch, number)


def decode_step(worker: Worker, batch: Batch, draft_tokens: int = 0) -> PricedStep:
    """The pass over `batch`, and a pass of the drafter for each drafted token."""
    return _step(worker.device, worker, batch, draft_tokens)


@dataclass(frozen=True)
class _Stages:
    """Workers that differ only in their number of pipeline stages are equal here, so a search prices them once."""

    shape: Hashable
    worker: Worker = field(compare=False)


@cached_cost
def _step(device: Device, worker: Worker, batch: Batch, draft_tokens: int) -> PricedStep:
    layout = worker.layout
    degrees = (layout.tp, layout.cp, layout.attn_dp, layout.ep)
    stages = _Stages((id(worker.model), id(worker.precision), worker.settings.redundant_experts, *degrees), worker)
    within = _within_stages(device, stages, batch, draft_tokens)
    return within.then(priced_step(device, pipeline_sends(worker, batch))) if layout.pp > 1 else within


@cached_cost
def _within_stages(device: Device, stages: _Stages, batch: Batch, draft_tokens: int) -> PricedStep:
    operations = layers_pass(stages.worker, batch)
    if draft_tokens:
        drafting = draft_pass(stages.worker, batch._replace(new_tokens=1))
        operations += [(operation, repeats * draft_tokens) for operation, repeats in drafting]
    return priced_step(device, operations)
