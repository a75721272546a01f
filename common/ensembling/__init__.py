"""Combiners: estimators that merge the members' outputs, fitted on held-out rows."""
