"""The options of the serving simulator. Its router, its schedulers and its planner each hold them whole."""

from typing import Annotated

from ...common.options import AMOUNT, COUNT, POSITIVE_AMOUNT, Option, OptionGroup

ROUTERS = ("prefix", "least-loaded", "round-robin", "random")
PREEMPTIONS = ("none", "recompute", "swap")
KV_LINKS = ("auto", "nvlink", "pcie", "network")


class ServingSettings(OptionGroup):
    max_batch: Annotated[int, Option("The most sequences on one attention-DP rank.", COUNT)] = 512
    max_context: Annotated[int | None, Option("Longer requests are rejected. Default: the model's.", COUNT)] = None
    router: Annotated[str, Option("Chooses a rank for each request.", choices=ROUTERS)] = "prefix"
    prefix_reuse: Annotated[bool, Option("Keep and share the cache of common prefixes.")] = True
    preemption: Annotated[
        str | None, Option("What happens when the KV cache runs out. Default: the engine's own.", choices=PREEMPTIONS)
    ] = None
    kv_link: Annotated[str, Option("The link between the pools.", choices=KV_LINKS)] = "auto"
    kv_link_gb_per_s: Annotated[
        float | None, Option("That link's rate for each GPU, in place of the system's.", POSITIVE_AMOUNT)
    ] = None
    host_kv_gb: Annotated[
        float | None, Option("CPU memory for spilled KV, for each GPU. Default: half of Vera's.", AMOUNT)
    ] = None
    storage_kv_gb: Annotated[float, Option("Storage for spilled KV, for each GPU.", AMOUNT)] = 0.0
    seed: Annotated[int, Option("The seed of the generators and the random router.")] = 0
