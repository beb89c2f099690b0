"""`run-model`: a Llama checkpoint generates tokens on the SM. docs/run-model.md describes it."""
