"""From a paper and a data set to a finished run folder, stage by stage."""
