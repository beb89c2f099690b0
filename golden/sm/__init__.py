"""The SM's commands, a builder of programs, and the golden model that runs them."""
