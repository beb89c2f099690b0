"""The figures of the SM's entry in `blocks.json` that come from whole kernels. See docs/reference/blocks-file.md."""
