"""What two layers must agree on: formats, parameters, the `blocks.json` schema, errors and files."""
