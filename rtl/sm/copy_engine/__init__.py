"""The copy engine: `tma` walks a box, and its rows move between an AXI4 master and shared memory."""
