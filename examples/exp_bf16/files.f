// Paths are relative to this list.
+incdir+include
+define+EXP_FRAC_BITS=12
-F rtl/rtl.f
