"""The sizes at which a block is mutated and synthesised. Settings are parameters of the block, by name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...common.presets import Setting

Settings = Mapping[str, Setting]


@dataclass(frozen=True, kw_only=True)
class MutationSizes:
    """The builds of a block that `mutate` uses, and how it proves mutants equivalent."""

    builds: Sequence[Settings] = ()
    """The builds that share the mutants: small, but with every mechanism. With none, it is the everyday size."""
    too_large_to_flatten: bool = False
    """Mutants are proved equivalent only within their own module, and never over the whole block."""
    shared_modules: Sequence[str] = ()
    """Modules that other blocks use too. They are mutated only here, since only this bench can reach all of them."""


@dataclass(frozen=True, kw_only=True)
class DoubledK:
    """Two builds whose areas `make synth` compares."""

    label: str
    single: Settings
    double: Settings


@dataclass(frozen=True, kw_only=True)
class SynthesisSizes:
    """The size at which `synth` takes a block, and how."""

    everyday_size: bool = False
    """`synth` takes the everyday size unless `--full-size`, since the preset's has millions of gates or bits."""
    by_module: bool = False
    """`synth` takes each distinct module alone unless `--flat`, since the block repeats one many times."""
    placed: Sequence[Settings] = ()
    """The builds that `make synth` also places and routes."""
    doubled_k: DoubledK | None = None
