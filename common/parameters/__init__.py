"""Each block's parameters. The defaults are Rubin's; `presets` holds what other GPUs change."""
