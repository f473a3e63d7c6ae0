"""The points of the ROC, open-set and CMC curves as CSV, for every method and seed."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from marn_jax.evaluation.metrics import fraction_above, threshold_at
from marn_jax.evaluation.outcome import Outcome
from marn_jax.files import write_text
from marn_jax.reporting.names import file_stem
from marn_jax.reporting.results import Rows
from marn_jax.reporting.tables import csv_text, score_value

Points = Iterator[tuple[Any, ...]]


def write_curves(folder: Path, protocol: str, rows: Rows) -> None:
    for kind, columns, points in (
        ("roc", ["far", "tar", "threshold"], _roc),
        ("open_set", ["part", "fpir", "tpir", "threshold"], _open_set),
        ("cmc", ["rank", "rate"], _cmc),
    ):
        lines = [
            (row, result.training["seed"], *point)
            for row, results in rows.items()
            for result in results
            if kind in result.outcomes[protocol].curves
            for point in points(result.outcomes[protocol])
        ]
        if lines:
            path = folder / "curves" / f"{file_stem(protocol)}.{kind}.csv"
            write_text(path, csv_text([["method", "seed", *columns], *lines]))


def _roc(outcome: Outcome) -> Points:
    thresholds = outcome.roc_thresholds  # Older results lack them.
    for index, (far, tar) in enumerate(outcome.curves["roc"].T.tolist()):
        yield far, tar, None if thresholds is None else score_value(thresholds[index])


def _open_set(outcome: Outcome) -> Points:
    """Each part of the gallery has its own thresholds. The figure shows the parts' mean."""
    assert outcome.open_set is not None
    fpirs = outcome.curves["open_set"][0]
    for part, (hits, alarms) in enumerate(zip(*outcome.open_set, strict=True), 1):
        thresholds = threshold_at(alarms[~np.isnan(alarms)], fpirs, spare=outcome.spare_alarms)
        tpirs = fraction_above(hits[~np.isnan(hits)], thresholds)
        for fpir, tpir, threshold in zip(fpirs.tolist(), tpirs.tolist(), thresholds, strict=True):
            yield part, fpir, tpir, score_value(threshold)


def _cmc(outcome: Outcome) -> Points:
    return ((int(rank), rate) for rank, rate in outcome.curves["cmc"].T.tolist())
