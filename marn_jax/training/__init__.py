"""Losses, the step, checkpoints and the one training loop."""
