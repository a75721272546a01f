"""Training one member: its cached inputs, its devices and its loop."""
