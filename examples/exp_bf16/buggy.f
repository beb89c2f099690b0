// The same design with one subtle bug: a significand that rounds up to 2 does not raise the exponent.
+define+EXP_DROP_ROUND_CARRY
-F files.f
