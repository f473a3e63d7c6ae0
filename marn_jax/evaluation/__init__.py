"""Metrics and protocol scoring. They know an aggregate function and nothing of models."""
