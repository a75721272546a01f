"""The parts of a run's report. Each function turns stored results into blocks."""
