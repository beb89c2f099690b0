"""Each type of layer in a file of its own: its shapes, its keys in a `config.json`, and their reader."""
