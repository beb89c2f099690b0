// The same design with one subtle bug: the adder orders its operands by their upper 16 bits alone.
+define+DOT_SHORT_COMPARE
-F files.f
