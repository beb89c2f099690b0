"""Fitted constants: how they are declared, stored, inherited and fitted."""
