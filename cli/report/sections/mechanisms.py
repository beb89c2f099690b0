"""What each of Rubin's mechanisms is worth."""

from ....common.errors import InputError
from ....system_model.commands.ablate import Mechanism, ablate
from ....system_model.commands.estimate import NO_TPOT
from ..charts import Bar, bars, system_colour
from ..content import Section, Table, does_not_apply, spoken
from ..study import Study

_LABELS = {
    "doubled_k": "doubled K",
    "exp_rate": "faster exponentials",
    "sparse_attention": "2:4 attention (lossy)",
    "tma_override": "TMA override",
    "hbm": "HBM bandwidth",
    "nvlink": "NVLink bandwidth",
    "all_but_sparse_attention": "all but 2:4, at once",
}


def build(study: Study) -> Section:
    if study.osl == 1:
        return does_not_apply("Rubin's mechanisms were not ranked", NO_TPOT.removesuffix("."))
    # Not at the frontier's peak: there a slower prefill starves the decode pool, which then seems to gain.
    try:
        result = ablate(**study.chosen.options)
    except InputError as error:
        return does_not_apply("Rubin's mechanisms were not priced", str(error))
    ranked, base = sorted(result.mechanisms, key=lambda each: -(each.tpot_ratio or 0)), result.baseline
    colours = {"": system_colour(study.chosen.name)}

    def added(ratio: str) -> list[Bar]:
        shares = [(_label(each), getattr(each, ratio) - 1) for each in ranked]
        return [Bar(label, 100 * share, f"{share:+z.1%}") for label, share in shares]

    rows = [(_label(m), f"{m.tpot_ratio:.3f}", f"{m.ttft_ratio:.3f}", m.note) for m in (*ranked, result.together)]
    header = ("mechanism", "TPOT", "TTFT", "note")
    return Section(
        f"Decode gains most from {_label(ranked[0])}: without it, TPOT is {ranked[0].tpot_ratio:.2f} times as long",
        f"Blackwell's mechanisms are put back one at a time, on {base.layout} with {base.concurrency} requests in "
        f"flight. All but 2:4 at once multiply TPOT by {result.together.tpot_ratio:.2f} and TTFT by "
        f"{result.together.ttft_ratio:.2f}.",
        charts=[
            bars("Time per output token (TPOT)", added("tpot_ratio"), colours, "time added without it, %"),
            bars("Time to first token (TTFT)", added("ttft_ratio"), colours, "time added without it, %"),
        ],
        tables=[Table("Time without each mechanism, over the time with it", header, rows, (1, 2), folded=True)],
        notes=["The mechanisms overlap, so their ratios do not multiply. Another layout or load ranks them otherwise."],
    )


def _label(mechanism: Mechanism) -> str:
    return _LABELS.get(mechanism.name, spoken(mechanism.name))
