"""The stages of an experiment: prepare, embed, train, evaluate, report."""
