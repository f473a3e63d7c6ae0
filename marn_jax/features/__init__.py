"""The feature store, the protocols kept beside it, and the training sampler."""
