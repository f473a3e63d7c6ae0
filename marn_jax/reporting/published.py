"""The figures that the two papers print, in percent, to stand beside ours.

MARN's come from its 64-layer network trained on MS-Celeb-1M, and Wildest Faces' from a
fine-tuned VGG-Face. C-FAN's are as MARN's paper quotes them.
"""

from typing import Any

_MARN_METHODS = ("avg_pool", "lstm", "quality_pool", "marn")
_IJBS_METRICS = ("rank1", "rank5", "tpir@1%")

# (dataset, protocol) -> the metrics given, and their values for each method.
_TABLES: dict[tuple[str, str], tuple[tuple[str, ...], dict[str, tuple[float, ...]]]] = {
    **{
        ("ijbs", protocol): (_IJBS_METRICS, dict(zip(_MARN_METHODS, rows, strict=True)))
        for protocol, rows in {  # MARN, Table 2
            "surveillance_to_single": [
                (50.80, 59.60, 11.60),
                (2.90, 17.46, 0.12),
                (51.61, 62.78, 17.33),
                (58.14, 64.11, 21.47),
            ],
            "surveillance_to_booking": [
                (50.82, 59.73, 19.19),
                (4.49, 16.40, 1.31),
                (52.66, 62.95, 25.60),
                (59.26, 65.93, 32.07),
            ],
            "multi_view_to_booking": [
                (96.53, 98.51, 66.33),
                (4.95, 19.80, 3.21),
                (97.03, 99.50, 75.62),
                (98.87, 99.50, 76.89),
            ],
            "surveillance_to_surveillance": [
                (7.71, 14.34, 0.08),
                (11.13, 21.07, 0.08),
                (5.69, 9.43, 0.09),
                (22.25, 34.16, 0.19),
            ],
            "uav_to_booking": [
                (2.53, 6.33, 0.00),
                (1.30, 2.66, 0.00),
                (7.59, 10.85, 0.00),
                (7.63, 12.28, 3.13),
            ],
        }.items()
    },
    **{
        key: (
            (metric,),
            {method: (value,) for method, value in zip(_MARN_METHODS, values, strict=True)},
        )
        for key, (metric, values) in {  # MARN, Tables 3 and 4
            ("ytf", "pairs"): ("accuracy", (96.24, 60.00, 96.38, 96.44)),
            ("pasc", "control"): ("tar@1%", (91.27, 3.07, 96.48, 96.67)),
            ("pasc", "handheld"): ("tar@1%", (74.30, 1.28, 92.39, 95.13)),
        }.items()
    },
    ("wildest_faces", "classification"): (  # Wildest Faces, Table 5
        ("shot_accuracy", "frame_accuracy"),
        {
            "majority_vote": (49.5, 51.98),
            "lstm1": (51.9, 52.1),
            "lstm": (49.3, 52.3),
            "bilstm": (50.6, 49.6),
            "attentive_pool": (52.6, 52.2),
        },
    ),
}

_CFAN = {  # MARN, Tables 2 and 3, in the order of the metrics above.
    ("ijbs", "surveillance_to_single"): (50.82, 61.16, 16.44),
    ("ijbs", "surveillance_to_booking"): (53.04, 62.67, 27.40),
    ("ijbs", "multi_view_to_booking"): (96.04, 99.50, 70.79),
    ("ijbs", "surveillance_to_surveillance"): (10.05, 17.55, 0.11),
    ("ijbs", "uav_to_booking"): (7.59, 12.66, 0.00),
    ("ytf", "pairs"): (96.50,),
}

_BY_MODES = {  # MARN, Table 1
    "surveillance_to_booking": {
        1: (58.52, 65.21, 31.25),
        2: (58.03, 65.78, 30.64),
        8: (59.19, 64.59, 31.32),
        16: (57.86, 64.16, 31.88),
    },
    "surveillance_to_surveillance": {
        1: (21.96, 33.79, 0.21),
        2: (22.04, 34.05, 0.11),
        8: (19.87, 31.93, 0.09),
        16: (19.22, 32.57, 0.06),
    },
}

# Wildest Faces, Table 4: accuracy on single frames, by network and alignment.
_FRAME_CLASSIFIERS = {
    ("softmax", False): 37.8,
    ("centre", False): 39.8,
    ("softmax", True): 39.7,
    ("centre", True): 39.9,
}

# Wildest Faces, Table 3: AP.
DETECTORS = {
    name: dict(
        zip(
            (
                "large",
                "medium",
                "small",
                "severe blur",
                "high blur",
                "medium blur",
                "low blur",
                "overall",
            ),
            row,
            strict=True,
        )
    )
    for name, row in {
        "SSD": (73.2, 47.1, 19.9, 36.0, 56.7, 68.0, 70.2, 51.6),
        "SFD": (84.6, 75.9, 69.5, 74.3, 78.4, 84.0, 87.0, 77.3),
        "Tiny Faces": (95.6, 89.3, 80.7, 85.2, 89.6, 92.5, 94.6, 90.5),
        "SSH": (94.1, 90.7, 82.4, 88.4, 92.0, 93.7, 94.0, 90.7),
    }.items()
}


def published_figures(
    about: dict[str, Any], model: dict[str, Any], protocol: str
) -> dict[str, float]:
    """What a paper gives for this model on this protocol, by metric; often nothing."""
    prefix, _, protocol = protocol.rpartition("/")
    dataset = next((d for d in about["datasets"] if d["name"] == prefix), about["datasets"][0])
    metrics, rows = _TABLES.get((dataset["name"], protocol), ((), {}))
    rows = rows | {"cfan": _CFAN.get((dataset["name"], protocol), ())}
    if metrics and model["name"] == "marn" and model["modes"] != 4:
        rows = {"marn": _BY_MODES.get(protocol, {}).get(model["modes"], ())}
    figures = dict(zip(metrics, rows.get(model["name"], ()), strict=False))
    if figures and model["name"] == "majority_vote":
        loss = about["embedder"].get("loss", "")
        figures = {"shot_accuracy": 46.6, "frame_accuracy": 49.6} if loss == "centre" else figures
        if value := _FRAME_CLASSIFIERS.get((loss, dataset["preprocessing"]["align"])):
            figures["image_accuracy"] = value
    return figures
