// The same design with one subtle bug: a term is negated before it is aligned, so it rounds down and not toward zero.
+define+CELL_NEGATE_FIRST
-F files.f
