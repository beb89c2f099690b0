"""One step of pre-training: its layout, its work, its schedule and its memory."""
