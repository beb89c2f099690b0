"""What the flow assumes, because it neither places nor has a memory compiler."""

WIRE_FF_PER_SINK = 0.2
"""A short wire at 7 nm. It loads its driver in mapping, in timing and in energy."""

MACRO_WORDS = 64
"""A memory of at least so many words is a macro. A smaller one is built of flip-flops."""

# A macro's figures are given against the library's flip-flop, so that they follow its process.
MACRO_BIT_IN_FLIP_FLOPS = 0.15
"""The area of a bit, with its share of the periphery."""
MACRO_ACCESS_IN_CLOCKINGS = 10.0
"""The energy to read or write a bit, over that to clock a flip-flop once."""
