"""The kinds of measured table: their columns, and how the model predicts a row of each."""
