"""The verification of `nvfp4_mac`."""
