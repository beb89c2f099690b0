"""The figures of the SM's entry in `blocks.json` that come from whole kernels. docs/blocks-file.md defines each."""
