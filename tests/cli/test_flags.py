"""An option is declared once, and gives an argument, a flag, its help and its check."""

import dataclasses
import inspect
from dataclasses import field
from typing import Annotated

import pytest
import typer
from typer.main import get_command

import bit2rack
from bit2rack.cli.flags import command
from bit2rack.cli.main import app
from bit2rack.common.options import Option, OptionGroup, keyword_front
from bit2rack.system_model.commands import scenario

RACK_COMMANDS = (
    "system",
    "model",
    "estimate",
    "sweep",
    "ablate",
    "serve-trace",
    "train",
    "predict",
    "calibrate",
    "report",
)


class Cooling(OptionGroup):
    pumps: Annotated[int | None, Option("Pumps in a rack.", (1, 4))] = 1
    fluid: Annotated[str, Option("The coolant.", choices=("water", "glycol"))] = "water"
    spare: Annotated[bool, Option("Keep one idle.")] = False
    quiet: Annotated[bool, Option("Run slowly.", flags=("--quiet", "-q"))] = False


class CoolOptions(Cooling):
    heat_kw: Annotated[float, Option("To remove.")] = field(kw_only=False)


@keyword_front(CoolOptions)
def cool(options: CoolOptions) -> tuple:
    return options.heat_kw, vars(options.group(Cooling))


def test_a_field_is_an_argument_and_a_flag(capsys):
    results, own_app = [], typer.Typer(add_completion=False, rich_markup_mode=None)

    @command(own_app, CoolOptions)
    def cool_rack(arguments, as_json):
        """Cool it."""
        results.append((cool(**arguments), as_json))

    own_app(["1.5", "--pumps", "2", "--spare", "-q", "--json"], standalone_mode=False)
    assert results == [((1.5, {"pumps": 2, "fluid": "water", "spare": True, "quiet": True}), True)]
    assert str(inspect.signature(cool)).startswith("(heat_kw: float, *, pumps: int | None = 1, fluid: str = 'water'")
    own_app(["--help"], standalone_mode=False)
    shown = " ".join(capsys.readouterr().out.split())
    assert all(text in shown for text in ("Cool it.", "Pumps in a rack.", "One of: water, glycol."))
    assert "--no-spare" not in shown


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"pumps": 5}, "pumps must be from 1 to 4, not 5"),
        ({"pumps": 1.5}, "pumps must be a whole number"),
        ({"fluid": "oil"}, "fluid must be one of water, glycol"),
        ({"fluid": None}, "fluid must be text"),
    ],
)
def test_a_field_is_checked(given, cause):
    with pytest.raises(bit2rack.InputError, match=cause):
        cool(1, **given)


@pytest.mark.parametrize(("given", "held"), [(None, "None"), (2.0, "2")])
def test_a_count_may_be_left_open_or_written_as_a_float(given, held):
    assert str(Cooling(pumps=given).pumps) == held


def test_a_type_that_no_flag_can_carry_is_refused_where_it_is_declared():
    class Rows(OptionGroup):
        lengths: Annotated[tuple[int, ...], Option("Of each row.")] = ()

    with pytest.raises(TypeError, match="has no flag"):
        command(typer.Typer(), Rows)(lambda arguments, as_json: None)


@pytest.mark.parametrize("name", RACK_COMMANDS)
def test_a_command_and_its_function_take_the_same_options(name):
    arguments = inspect.signature(getattr(bit2rack, name.replace("-", "_"))).parameters
    flags = {each.name for each in get_command(app).commands[name].params}
    assert flags - {"as_json"} == arguments.keys() - {"progress"}


def test_ablate_takes_every_deployment_that_estimate_does():
    of_ablate, of_estimate = (dict(inspect.signature(each).parameters) for each in (bit2rack.ablate, bit2rack.estimate))
    del of_estimate["timeline"]
    assert of_estimate == {name: of_ablate[name] for name in of_estimate}
    with pytest.raises(TypeError, match=r"^ablate\(\) got an unexpected keyword argument .concurency"):
        bit2rack.ablate(concurency=1)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("estimate", {}),
        ("ablate", {}),
        ("sweep", {"gpus": 2}),
        ("train", {"tp": 1}),
        ("serve_trace", {"trace": "poisson:requests=3", "gpus": 1}),
    ],
)
def test_a_command_loads_one_frozen_scenario(monkeypatch, name, options):
    loaded, load = [], scenario.Scenario.load
    monkeypatch.setattr(scenario.Scenario, "load", lambda options: loaded.append(load(options)) or loaded[-1])
    getattr(bit2rack, name)(model="llama-3.1-8b", **options)
    assert [each.model.name for each in loaded] == ["llama-3.1-8b"]
    with pytest.raises(dataclasses.FrozenInstanceError):
        loaded[0].dtype = "bf16"
