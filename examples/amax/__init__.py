"""A block of your own: the largest magnitude in a row of BF16 values, from which a quantiser takes its scale."""
