"""What each block computes, in numpy. Nothing here knows about the RTL."""
