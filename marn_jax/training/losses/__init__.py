"""Losses, for aggregators and embedders alike: one file a family, one registry."""
