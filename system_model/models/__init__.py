"""Language models as lists of typed layers."""
