"""Writing the first draft of a port map."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from ...common.presets import Design, settings_of
from ...rtl.toolkit.ports import stream_ports
from ..env.bench import Bench
from ..env.narrowing import NarrowableBench
from .elaboration import Elaboration
from .guessing import Fit, best_fit, controls_of, grouped, is_for_test, leaves
from .port_map import VERSION
from .signals import BlockSignals, Pin

_LATENCY_NAME = re.compile(r"(?i)(pipe_?)?(latency|(num_?|n_?)?stages)")


@dataclass
class Draft:
    lines: list[str] = field(default_factory=list)
    to_do: list[str] = field(default_factory=list)
    """What the draft leaves to its reader, or only guessed."""

    def table(self, name: str) -> None:
        self.lines += ["", f"[{name}]"]

    def put(self, key: str, value: Any, doubt: str | None = None) -> None:
        """With no value the line is a comment, to be filled in."""
        shown = key if re.fullmatch(r"[\w.]+", key) else json.dumps(key)
        line = f"# {shown} =" if value is None else f"{shown} = {_toml(value)}"
        self.lines.append(f"{line}  # {doubt}" if doubt else line)
        if doubt:
            self.to_do.append(f"{key}: {doubt}")


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{key} = {_toml(each)}" for key, each in value.items()) + " }"
    return json.dumps(value)


def draft_for(kind: type[Bench], design: Design, top: str, found: Elaboration, given: Collection[str]) -> Draft:
    """`given` names the parameters that were set, and that the draft must therefore set too."""
    pins, bench = leaves(found.ports), kind.of(design, full_size=True)
    streams = stream_ports(bench.block())
    own_names = BlockSignals.of(streams.values(), {}).ports
    controls = controls_of(pins) | {pin.name: pin.name for pin in pins if pin.name in own_names and pin.bits == 1}
    controls = {pin: to for pin, to in controls.items() if to.lstrip("!") in (*own_names, "enable")}
    hints = " ".join([top, *found.ports, *found.parameters, *map(str, found.parameters.values())]).lower()
    data, groups = grouped([pin for pin in pins if pin.name not in controls])
    fit = best_fit(kind, design, data, hints)
    elements = {
        pin.name: label
        for stem, run in groups.items()
        if stem in fit.fields
        for pin, label in zip(run, _element_labels(fit, fit.fields[stem], len(run)), strict=False)
    }
    fit = replace(fit, fields=fit.fields | elements)

    draft = Draft([f"# Joins {top} to the bench of {kind.name}. See docs/verification/port-map.md."])
    for key, value in {"version": VERSION, "block": kind.name, "top": top}.items():
        draft.put(key, value)
    defaults = settings_of(kind.of(Design(design.preset, {}, design.more_blocks), full_size=True).parameters)
    if settings := {key: value for key, value in fit.settings.items() if value != defaults[key]}:
        draft.table("set")
        for key, value in settings.items():
            draft.put(key, value)
        if any(pin.name not in fit.fields and pin.bits > 1 and not is_for_test(pin) for pin in data):
            draft.to_do.append("[set]: no build fits all the ports, so check this one")
    if found.parameters:
        draft.table("parameters")
        draft.lines += [
            f"{'' if name in given else '# '}{name} = {_toml(value)}" for name, value in found.parameters.items()
        ]
    has_enable = streams.keys() == {"i", "o"} and _write_pipeline(draft, set(controls.values()), found.parameters)
    draft.table("ports")
    for pin in pins:
        _write_port(draft, pin, controls.get(pin.name), fit, has_enable=has_enable)
    _write_support(draft, fit, set(controls.values()), hints)
    return draft


def _element_labels(fit: Fit, label: str, count: int) -> list[str]:
    """The names of a field's parts, if its leading axes cut it into so many."""
    shape = fit.ours.fields[label].shape if label in fit.ours.fields else ()
    for axes in range(1, len(shape) + 1):
        if len(indices := list(product(*map(range, shape[:axes])))) == count:
            return [label + "".join(f"[{n}]" for n in index) for index in indices]
    return []


def _write_pipeline(draft: Draft, signals: set[str], parameters: Mapping[str, int | str]) -> bool:
    """Return whether the bench drives a clock enable."""
    if "m_axis_tready" in signals:
        return False
    has_enable, has_valid = bool(signals & {"enable", "!enable"}), "m_axis_tvalid" in signals
    draft.table("pipeline")
    draft.put("handshake", "enable" if has_enable else "valid" if has_valid else "none")
    if not has_valid:
        named = [name for name, value in parameters.items() if _LATENCY_NAME.fullmatch(name) and isinstance(value, int)]
        if named:
            draft.put("latency", parameters[named[0]], f"this is the parameter {named[0]}; check it")
        else:
            draft.put("latency", None, "give the cycles from an operand to its result")
    return has_enable


def _write_port(draft: Draft, pin: Pin, control: str | None, fit: Fit, *, has_enable: bool) -> None:
    label, bench = fit.fields.get(pin.name), fit.bench
    selectors = bench.selectors() if isinstance(bench, NarrowableBench) else {}
    if control in ("enable", "!enable") and not has_enable:
        draft.put(pin.name, int(control == "enable"))
    elif control:
        draft.put(pin.name, control)
    elif label and (selector := selectors.get(label.rpartition(".")[2])):
        codes = {name: code for code, name in enumerate(selector.names) if code < 1 << pin.bits}
        draft.put(pin.name, {"signal": label, "codes": codes}, "these are our codes; put in yours")
    elif label:
        draft.put(pin.name, label)
    elif pin.direction == "output":
        draft.put(pin.name, "open", None if is_for_test(pin) else "no field fits it, so it is not checked")
    elif pin.bits == 1 or is_for_test(pin):
        draft.put(pin.name, 0, None if is_for_test(pin) else "no signal fits it; check that it should be low")
    else:
        draft.put(pin.name, None, f"no field has its {pin.bits} bits; join it, or tie it to a number")


def _write_support(draft: Draft, fit: Fit, signals: set[str], hints: str) -> None:
    """What the design has no port for, it is taken not to support."""
    bench = fit.bench
    if not isinstance(bench, NarrowableBench):
        return
    met = {*fit.fields.values(), *signals}
    joined = {each.field for label, each in fit.ours.fields.items() if label in met or each.port in met}
    present = {each.field for each in fit.ours.fields.values()}
    draft.table("supports")
    for name, (key, names) in bench.selectors().items():
        if name == "b_format":
            if name not in joined and "a_format" in joined:
                draft.put("mixed_formats", False)
        elif name in present and name not in joined:
            chosen = bench.chosen_names(name)
            named = [each for each in chosen if each in hints]
            doubt = None if named and key == "formats" else f"no port selects one of {', '.join(names)}; check this one"
            draft.put(key, (named if key == "formats" and named else chosen)[:1], doubt)
    lacks = [name for name, each in bench.features.items() if present & {*each.fields} and not joined & {*each.fields}]
    if lacks:
        draft.put("lacks", lacks)
    first = next(iter(bench.operand_formats()))
    draft.lines += ['# special_values = ["nan", "infinity", "subnormal"]', f"# ranges.{first} = [-16, 16]"]
    if bench.result_field:
        draft.lines += ["# flush_to_zero = true", "", "# Results must equal NVIDIA's, unless one of these is given."]
        draft.lines += ["[check]", "# ulps = 1", "# error_bound = 1e-6", '# reference = "model.py:function"']
