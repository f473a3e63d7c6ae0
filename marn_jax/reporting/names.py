"""What methods, protocols and datasets are called in a paper, and in the names of files."""

import re
from collections import Counter
from typing import Any

from marn_jax.features.store import dataset_label
from marn_jax.files import fingerprint
from marn_jax.reporting.results import Result, Rows

_METHODS = {
    "avg_pool": "AvgPool",
    "avg_pool_raw": "AvgPool (raw)",
    "avg_pool_media": "AvgPool (by video)",
    "projected_mean": "Projected mean",
    "majority_vote": "Majority vote",
    "lstm": "LSTM",
    "lstm1": "LSTM (1 layer)",
    "bilstm": "BiLSTM",
    "quality_pool": "QualityPool",
    "attentive_pool": "Attentive pooling",
    "nan": "NAN",
    "multicolumn": "Multicolumn",
    "cfan": "C-FAN",
    "pfe": "PFE",
    "caface": "CAFace",
    "proxy_fusion": "ProxyFusion",
    "marn": "MARN",
    "marn_plus": "MARN+",
}
_DATASETS = {
    "lfw": "LFW",
    "lfw_clips": "LFW-Clips",
    "lfw_clips_unseen": "LFW-Clips-Unseen",
    "lfw_people": "LFW's people",
    "ytf": "YouTube Faces",
    "ijbs": "IJB-S",
    "ijbb": "IJB-B",
    "ijbc": "IJB-C",
    "pasc": "PaSC",
    "umdfaces": "UMDFaces",
    "wildest_faces": "Wildest Faces",
    "ms_celeb": "MS-Celeb-1M",
}
_PROTOCOLS = {
    "pairs": "Pair verification",
    "pairs_corrected": "Pair verification (corrected labels)",
    "all_pairs": "All-pairs verification",
    "classification": "Closed-set classification",
    "control": "Control videos",
    "handheld": "Handheld videos",
    "uav_to_booking": "UAV-to-booking",
    "set_as_clip_to_still": "Set-to-still (sets as clips)",
}


def row_labels(rows: Rows, paper: bool) -> dict[str, str]:
    """Each row's label, which says where an average or the start stands in for the method."""
    labels = {row: _label(row, results, paper) for row, results in rows.items()}
    uses = Counter(labels.values())  # A variant may have been given a method's proper name.
    return {
        row: label if uses[label] == 1 else _label(row, rows[row], False)
        for row, label in labels.items()
    }


def method_name(name: str) -> str:
    return _METHODS.get(name, name)


def protocol_title(protocol: str) -> str:
    prefix, _, name = protocol.rpartition("/")
    words = name.replace("_", "-" if "_to_" in name else " ")
    title = _PROTOCOLS.get(name, words[:1].upper() + words[1:])
    qualifier = (
        prefix.replace("_to_", " to ") if "_to_" in prefix else _DATASETS.get(prefix, prefix)
    )
    return f"{title} ({qualifier})" if prefix else title


def setting_text(rows: Rows, protocol: str = "", paper: bool = False) -> str:
    """Names the data and embedder, so that no table or figure can pass for another's."""
    abouts = [result.about for results in rows.values() for result in results]
    data = dataset_names([d for about in abouts for d in _datasets_of(about, protocol)], paper)
    splits = ", ".join(dict.fromkeys(about["split"] for about in abouts))
    embedders = " and ".join(dict.fromkeys(about["embedder"]["name"] for about in abouts))
    if paper:
        embedders = re.sub(r"(^| and )sface(?=$|,| and )", r"\1SFace", embedders)
    return f"Data: {data}; {splits} split. Embedder: {embedders}."


def dataset_names(datasets: list[dict[str, Any]], paper: bool = True) -> str:
    return ", ".join(dict.fromkeys(_dataset_text(dataset, paper) for dataset in datasets))


def file_stem(name: str) -> str:
    stem = re.sub(r"[^A-Za-z0-9]", "_", name)
    return stem if len(stem) <= 100 else f"{stem[:90]}_{fingerprint(name)[:6]}"


def _label(row: str, results: list[Result], paper: bool) -> str:
    known, method = _METHODS if paper else {}, results[0].training["model"]["name"]
    label = ", ".join(known.get(part, part) if part == method else part for part in row.split(", "))
    marks = []
    for mark, count in Counter(filter(None, (_stand_in(r, known) for r in results))).items():
        marks.append(mark if count == len(results) else f"{mark} in {count} of {len(results)}")
    return f"{label} ({'; '.join(marks)})" if marks else label


def _stand_in(result: Result, names: dict[str, str]) -> str:
    if average := result.training.get("fallback"):
        return f"as {names.get(average, average)}"
    return "step 0" if result.training.get("step") == 0 else ""


def _datasets_of(about: dict[str, Any], protocol: str) -> list[dict[str, Any]]:
    """Those that a protocol is scored on; without a protocol, all."""
    datasets, prefix = about["datasets"], protocol.rpartition("/")[0]
    if not protocol:
        return datasets
    if not prefix:
        return datasets[:1]
    twins = [
        dataset
        for dataset in datasets
        if dataset["name"] == datasets[0]["name"]
        and (dataset.get("degrade") or "sharp") in prefix.split("_to_")
    ]
    return twins or [d for d in datasets[1:] if d["name"] == prefix] or datasets


def _dataset_text(dataset: dict[str, Any], paper: bool) -> str:
    marks = [mark for mark in ("simulated", "partial") if dataset.get(mark)]
    if not paper:
        return dataset_label(dataset) + "".join(f" ({mark})" for mark in marks)
    name = _DATASETS.get(dataset["name"], dataset["name"])
    if dataset.get("degrade"):
        marks = [f"simulated {dataset['degrade']} twin", *(m for m in marks if m != "simulated")]
    return f"{name} ({', '.join(marks)})" if marks else name
