"""The public metrics."""

from marn_jax.evaluation.metrics import cmc, eer, roc, tar_at_far, ten_fold_accuracy, tpir_at_fpir

__all__ = ["cmc", "eer", "roc", "tar_at_far", "ten_fold_accuracy", "tpir_at_fpir"]
