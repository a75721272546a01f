"""xaimed timed beside its peers. Run `python -m benchmarks --help` in a checkout."""
