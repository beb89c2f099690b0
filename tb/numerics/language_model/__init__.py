"""`run-model`: a Llama checkpoint generates tokens on the SM. docs/verification/run-model.md describes it."""
