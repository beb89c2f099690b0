"""From real numbers to a tensor core's operands, and back. The rules are in docs/verification/quantisers.md."""
