"""What the papers share: data, models, training, ensembles, explanations, evaluation and the report."""

__version__ = "0.1.0"
