"""Each builder on a miniature copy in its makers' layout, against a brute-force oracle."""

import base64
import io
import itertools
import struct

import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st

from marn_jax import InputError
from marn_jax.datasets.ms_celeb import read_clean_list
from marn_jax.datasets.pasc import read_mask
from marn_jax.datasets.recordio import read_record
from marn_jax.datasets.ytf import read_splits
from marn_jax.evaluation.outcome import load_outcomes
from marn_jax.evaluation.scoring import verify
from marn_jax.faces.align import template
from marn_jax.faces.stills import encode_jpeg
from marn_jax.features.media import Media
from marn_jax.features.protocols import named_pairs
from tests.datasets.conftest import BOX, mean_vectors
from tests.support import QUICK, logged, marn, refusal, unit, write_video

AVERAGE = {"model.name": "avg_pool_raw", "baselines": "", "pretrained": "", "report.resamples": 100}
CENTRED = f"{BOX[0] + BOX[2] // 2},{BOX[1] + BOX[3] // 2},{BOX[2]},{BOX[3]}"
CORNERED = ",".join(map(str, BOX))
POINTS = (template((112, 112)) * 1.2 + [58, 51]).ravel()
MAGIC = bytes.fromhex("0a23d7ce")


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")


def scored(studio, config, root, workdir, **more):
    results = marn("run", config, workdir, studio.fields | AVERAGE | {"data.path": root} | more)
    assert results["datasets"][0]["partial"]
    # A miniature copy has too few trials for the rates that are reported, so they are read here.
    outcomes = load_outcomes(workdir / "outcomes.npz")
    return {name: {m: each.value(m) for m in each.decisions} for name, each in outcomes.items()}


def best_tar(genuine, impostor, far):
    cuts = [cut for cut in [*genuine, np.inf] if np.mean(np.array(impostor) >= cut) <= far]
    return max(np.mean(np.array(genuine) >= cut) for cut in cuts)


def fold_accuracy(scores, same, folds):
    accuracies = []
    for fold in np.unique(folds):
        others, ordered = folds != fold, np.unique(scores[folds != fold])
        cuts = np.array([-np.inf, *(ordered[1:] + ordered[:-1]) / 2, np.inf])
        cut = cuts[((scores[others] > cuts[:, None]) == same[others]).sum(axis=1).argmax()]
        accuracies.append(np.mean((scores[~others] > cut) == same[~others]))
    return np.mean(accuracies)


def test_youtube_faces(studio, tmp_path, capsys):
    root = tmp_path / "download/YouTubeFaces"
    for person in range(6):
        rows = []
        for video in (0, 2):
            for number, frame in zip((9, 10, 11), studio.frames(person, video // 2), strict=True):
                studio.save(
                    root / f"frame_images_DB/P-{person}/{video}/{video}.{number}.jpg", frame
                )
                rows.append(f"P-{person}\\{video}\\{video}.{number}.jpg,0,{CENTRED},0.0,1")
        write(root / f"frame_images_DB/P-{person}.labeled_faces.txt", sorted(rows))
    pairs = [
        (p // 2, f"P-{p}/0", f"P-{other}/2", other == p) for p in range(6) for other in (p, p ^ 1)
    ]
    corrected = np.array([same for *_, same in pairs]) ^ (np.arange(12) == 0)
    lines = [f"{fold + 1}, 1, {a}, {b}, {same:d}" for fold, a, b, same in pairs]
    write(
        root / "splits.txt",
        [
            "split number, pair number in split, first name, second name, is same:",
            *lines,
            "1, 9, Absent/0, P-0/0, 0",
        ],
    )
    write(
        root / "splits_corrected.txt",
        [f"{line}, {label:d}" for line, label in zip(lines, corrected, strict=True)],
    )

    found = scored(studio, "ytf", root.parent, tmp_path / "w")
    assert "Published Accuracy" not in capsys.readouterr().out  # The paper averages unit vectors.
    store = studio.store("ytf", root)
    vectors = mean_vectors(store)
    scores, folds = np.array([vectors[a] @ vectors[b] for _, a, b, _ in pairs]), np.arange(12) // 4
    assert found["pairs"]["accuracy"] == pytest.approx(
        fold_accuracy(scores, np.arange(12) % 2 == 0, folds)
    )
    assert found["pairs_corrected"]["accuracy"] == pytest.approx(
        fold_accuracy(scores, corrected, folds)
    )
    assert found["pairs"]["accuracy"] > max(0.7, found["pairs_corrected"]["accuracy"])
    if studio.people:  # Frame 9 is the sharpest, and must come first.
        assert np.all(np.diff(unit(store.frames(0)) @ store.frames(0)[0]) < 0)
        results = marn("run", "ytf", tmp_path / "bundled", {"data.path": root})
        assert results["counts"]["pairs"]["left_out"] == 0
        assert "96.24" in capsys.readouterr().out

    for name in ("splits.txt", "splits_corrected.txt"):
        (root / name).unlink()
    names = sorted(vectors)
    table = np.array([[names.index(a) + 1, names.index(b) + 1, same] for _, a, b, same in pairs])
    (root / "meta_data").mkdir()
    meta = {
        "video_names": np.array(names, object)[:, None],
        "Splits": table.reshape(3, 4, 3).transpose(1, 2, 0),
    }
    scipy.io.savemat(root / "meta_data/meta_and_splits.mat", meta)
    assert scored(studio, "ytf", root, tmp_path / "w") == {"pairs": found["pairs"]}


def test_the_real_youtube_faces_pairs_with_synthetic_features(real_data):
    pairs = list(read_splits(real_data / "protocols/ytf/splits.txt"))
    names = np.unique([pair[:2] for pair in pairs])
    subjects = np.strings.partition(names, "/")[0]
    assert (len(pairs), len(names), len(set(subjects))) == (5000, 3226, 1447)
    rng, media = (
        np.random.default_rng(0),
        Media(names, np.ones(3226, int), subjects, names, names, names),
    )
    vectors = unit(
        rng.normal(size=(1447, 16))[media.subject_ids] + 0.8 * rng.normal(size=(3226, 16))
    )
    by_name = dict(zip(names, vectors, strict=True))
    scores, same, folds = np.array(
        [(by_name[a] @ by_name[b], same, fold) for a, b, same, fold in pairs]
    ).T
    found = verify(named_pairs(names.tolist(), pairs, True), media, vectors).metrics()
    assert found["accuracy"] == pytest.approx(fold_accuracy(scores, same == 1, folds))


def test_ijbs(studio, tmp_path):
    root, metadata = tmp_path / "CS6", ["a,b,c,d,e,f,g"]  # The real header's spelling is unknown.
    for person, take in itertools.product(range(4), range(2)):
        studio.save(root / f"img/{person}{take}.png", studio.picture(person, take))
        metadata.append(f"{person},img/{person}{take}.png,{CORNERED},NaN")
    # Two people stand side by side in each video. Video 4 is broken, and its templates stay.
    cast = {0: (0, 1), 1: (2, 3), 2: (1, 2), 3: (3, 0), 4: (0, 2)}
    for video, people in cast.items():
        write_video(
            root / f"videos/{video}.mp4",
            np.concatenate([studio.frames(p, video // 2) for p in people], axis=2),
        )
        metadata += [
            f"{p},videos/{video}.mp4,{BOX[0] + 250 * side},{CORNERED[3:]},{n}"
            for side, p in enumerate(people)
            for n in (2, 0)
        ]
    (root / "videos/4.mp4").write_bytes(b"broken")
    write(root / "protocols/cs6_metadata.csv", metadata)
    listed = {
        "surveillance_to_single-booking": range(5),
        "surveillance_to_surveillance": (2, 3),
        "uav_to_single-booking": (1,),
    }
    for name, videos in listed.items():
        write(
            root / f"protocols/cs6_{name}_probe.csv",
            ["file", *(f"videos/{v}.mp4" for v in videos), *["img/01.png"] * ("uav" in name)],
        )
    galleries = {
        "single": {p: [f"img/{p}0"] for p in range(4)},
        "booking": {p: [f"img/{p}0", f"img/{p}1"] for p in range(4)},
        "surveillance": {p: [f"videos/{p // 2}"] for p in range(4)},
    }
    for (name, gallery), half in itertools.product(galleries.items(), (1, 2)):
        rows = [
            f"{p},{p},{file}.ext,x"
            for p, files in gallery.items()
            for file in files
            if p % 2 == half - 1
        ]
        write(
            root / f"protocols/galleries/cs6_surveillance_to_{name}_g{half}.csv", ["t,s,f,x", *rows]
        )

    found, store = scored(studio, "ijbs", root, tmp_path / "w"), studio.store("ijbs", root)
    assert list(store.media.lengths[store.media.is_video]) == [2] * 8 + [0, 0]
    rows = {name: row for row, name in enumerate(store.media.names)}

    def vector(person, files):
        return unit(
            np.concatenate([store.frames(rows[f"{person}:{file}"]) for file in files])
            .astype(float)
            .sum(axis=0)
        )

    def in_videos(videos):
        return [(p, [f"videos/{v}"]) for v in videos for p in cast[v]]

    protocols = {
        "surveillance_to_single": (in_videos(range(5)), "single"),
        "surveillance_to_booking": (in_videos(range(5)), "booking"),
        "multi_view_to_booking": (
            [(p, [f"videos/{v}" for v in cast if p in cast[v]]) for p in range(4)],
            "booking",
        ),
        "surveillance_to_surveillance": (in_videos((2, 3)), "surveillance"),
        "uav_to_booking": ([*in_videos((1,)), (0, ["img/01"])], "booking"),
    }
    assert list(found) == list(protocols)
    for name, (probes, gallery) in protocols.items():
        table = np.array(
            [
                [vector(*probe) @ vector(*entry) for entry in galleries[gallery].items()]
                for probe in probes
            ]
        )
        truth = [person for person, _ in probes]
        assert found[name]["rank1"] == pytest.approx(
            np.mean([row.any() and row.argmax() == p for row, p in zip(table, truth, strict=True)])
        )
        tpirs = []
        for half in (0, 1):
            alarm = max(
                row[half::2].max()
                for row, p in zip(table, truth, strict=True)
                if p % 2 != half and row.any()
            )
            tpirs.append(
                np.mean(
                    [
                        row[p] > alarm and row[p] == row[half::2].max() and row.any()
                        for row, p in zip(table, truth, strict=True)
                        if p % 2 == half
                    ]
                )
            )
        assert found[name]["tpir@1%"] == pytest.approx(np.mean(tpirs))
    assert found["surveillance_to_booking"]["rank1"] == 0.8


def bee_mask(mask):
    return b"S2\ntarget.xml\nquery.xml\nMB %d %d \x78\x56\x34\x12\n" % mask.shape + mask.tobytes()


def test_pasc(studio, tmp_path):
    root, detections, sets = (
        tmp_path / "pasc",
        ["frame_id,fcen_x,fcen_y,fwidth,fheight,fpose_y,le_x"],
        {},
    )
    for offset, name in enumerate(("control", "handheld")):
        sets[name] = [
            (person, f"0000{person}d{2 * offset + take}") for person in range(3) for take in (0, 1)
        ]
        entries = [
            f'<biometric-signature name="S{p}"><presentation name="R" '
            f'file-name="{stem}.mp4"/></biometric-signature>'
            for p, stem in sets[name]
        ]
        write(
            root / f"metadata/sigsets/pasc_video_{name}.xml",
            ['<biometric-signature-set xmlns="urn:x">', *entries, "</biometric-signature-set>"],
        )
        for person, stem in sets[name]:
            write_video(root / f"video/{stem}.mp4", studio.frames(person, int(stem[-1])))
            detections += [
                f"{stem}/{stem}-001.jpg,{CENTRED},0,",
                f"{stem}/{stem}-001.jpg,9,9,8,8,0,",
                f"{stem}/{stem}-003.jpg,{CENTRED},0,",
            ]
    write(root / "pasc_video_pittpatt_detections.csv", detections)
    mask = np.zeros((6, 6), np.uint8)
    mask[0, 1], mask[2, 4], mask[3, 5], mask[2, 3] = (
        0xFF,
        0xFF,
        0x7F,
        0x7F,
    )  # Not what the names say.
    (root / "handheld_mask.bee").write_bytes(bee_mask(mask))

    found, store = scored(studio, "pasc", root, tmp_path / "w"), studio.store("pasc", root)
    assert set(store.media.lengths) == {2}
    control, handheld = (
        np.array([mean_vectors(store)[f"{stem}.mp4"] for _, stem in sets[name]]) for name in sets
    )
    scores = {
        same: [
            control[a] @ control[b]
            for a, b in itertools.combinations(range(6), 2)
            if (a // 2 == b // 2) == same
        ]
        for same in (True, False)
    }
    assert found["control"]["tar@1%"] == pytest.approx(best_tar(scores[True], scores[False], 0.01))
    table = handheld @ handheld.T
    assert found["handheld"]["tar@1%"] == pytest.approx(
        best_tar(table[mask == 0xFF], table[mask == 0x7F], 0.01)
    )
    with pytest.raises(InputError, match="5 by 5"):
        read_mask(root / "handheld_mask.bee", 5)


@pytest.mark.parametrize(("name", "halves"), [("ijbb", "S"), ("ijbc", "G")])
def test_ijb(studio, tmp_path, name, halves):
    root, faces = tmp_path / name.upper(), []
    for person, take in itertools.product(range(4), range(2)):
        for number, frame in enumerate(studio.frames(person, take)):  # A still, and a video of two.
            faces.append((10 * person + take, min(number, 1), 0.5 + 0.2 * number))
            studio.save(root / f"loose_crop/{len(faces)}.jpg", frame)
    write(
        root / f"meta/{name}_face_tid_mid.txt",
        [f"{i}.jpg {t} {m}" for i, (t, m, _) in enumerate(faces, 1)],
    )
    write(
        root / f"meta/{name}_name_5pts_score.txt",
        [f"{i}.jpg {' '.join(map(str, POINTS))} {s}" for i, (*_, s) in enumerate(faces, 1)],
    )
    pairs = list(itertools.product(range(4), range(4)))
    write(
        root / f"meta/{name}_template_pair_label.txt",
        [f"{10 * a} {10 * b + 1} {a == b:d}" for a, b in pairs],
    )
    for file, ids in {
        "probe_mixed": (1, 11, 21, 31),
        f"gallery_{halves}1": (0, 10),
        f"gallery_{halves}2": (20, 30),
    }.items():
        write(
            root / f"meta/{name}_1N_{file}.csv",
            ["TEMPLATE_ID,SUBJECT_ID", *(f"{t},{t // 10}" for t in ids * 2)],
        )

    found = scored(
        studio,
        name,
        root,
        tmp_path / "w",
        **{"model.name": "avg_pool_media", "embedder.flip": False},
    )
    store = studio.store(name, root)
    out = tmp_path / "out.npz"
    marn("embed", name, tmp_path / "w", studio.fields | {"data.path": root}, f"--out={out}")
    np.testing.assert_allclose(np.load(out)["frame_confidence"], [0.5, 0.7, 0.9] * 8, rtol=1e-6)
    write(
        root / f"meta/{name}_name_5pts_score.txt",
        [f"{i + 1}.jpg {' '.join(map(str, POINTS))} 1" for i in range(24)],
    )
    np.testing.assert_array_equal(store.features, studio.store(name, root).features)
    weighted = store.features.astype(float).reshape(8, 3, -1) * np.array([0.5, 0.7, 0.9])[:, None]
    vectors = unit(weighted[:, 0] + weighted[:, 1:].mean(axis=1))
    table = vectors[1::2] @ vectors[::2].T
    assert found["verification"]["tar@1%"] == pytest.approx(
        best_tar(table.diagonal(), table[~np.eye(4, dtype=bool)], 0.01)
    )
    assert found["identification"]["rank1"] == pytest.approx(
        np.mean([table[p, p] > table[p, p ^ 1] for p in range(4)])
    )


def test_umdfaces_trains_a_model_for_another_dataset(studio, tmp_path):
    root, rows = tmp_path / "umd", []
    for person, video in itertools.product(range(7), range(2)):
        for number, frame in enumerate(studio.frames(person, video, 2)):
            file = f"name_{'abcdefg'[person]}/v{video}/{9 + number}.jpg"
            studio.save(root / file, frame)
            rows.append(f"{person}, {file},{CORNERED},{','.join(map(str, POINTS))}")
    points = [f"P{p}{axis}" for p in (8, 11, 15, 18, 20) for axis in "XY"]
    header = ",".join(["\ufeffSUBJECT_ID,FILE,FACE_X,FACE_Y,FACE_WIDTH,FACE_HEIGHT", *points])
    write(
        root / "umdfaces_videos_ultraface.csv",
        [header, *rows, rows[0].replace("9.jpg", "absent.jpg")],
    )
    media = studio.store("umdfaces", root).media
    assert (
        len(media),
        set(media.lengths),
        len(set(media.subjects[media.splits == "validation"])),
    ) == (14, {2}, 2)

    fields = (
        studio.fields
        | QUICK
        | {"model.name": "quality_pool", "baselines": "", "evaluate.split": "validation"}
    )
    results = marn(
        "run", "features", tmp_path / "w", fields | {"data.name": "umdfaces", "data.path": root}
    )
    assert list(logged(tmp_path / "w")) == [4, 8]
    assert list(results["methods"]["quality_pool"]["protocols"]) == ["clip_to_clip"]


def record(labels, content):
    vector = labels if len(labels) > 1 else []
    payload = struct.pack(f"<IfQQ{len(vector)}f", len(vector), labels[0], 0, 0, *vector) + content
    words = [payload[i : i + 4] for i in range(0, len(payload), 4)]
    cuts = [-1, *(i for i, word in enumerate(words) if word == MAGIC), len(words)]
    pieces = [b"".join(words[a + 1 : b]) for a, b in itertools.pairwise(cuts)]
    codes = [1, *[2] * (len(pieces) - 2), 3] if len(pieces) > 1 else [0]
    return b"".join(
        MAGIC + struct.pack("<I", c << 29 | len(p)) + p + bytes(-len(p) % 4)
        for c, p in zip(codes, pieces, strict=True)
    )


@given(
    st.lists(st.one_of(st.just(MAGIC), st.binary(max_size=8))).map(b"".join),
    st.lists(st.integers(0, 9999), min_size=1, max_size=3),
)
def test_any_record_reads_back_and_a_cut_one_is_refused(content, labels):
    written = record(labels, content)
    assert read_record(io.BytesIO(b"pad!" + written), 4) == (tuple(labels), content)
    with pytest.raises(InputError, match="damaged"):
        read_record(io.BytesIO(written[:-4]), 0)


@pytest.mark.parametrize("with_table", [True, False])
def test_recordio(studio, tmp_path, with_table):
    faces = [
        ([p], encode_jpeg(studio.picture(p, take)[69:181, 69:181]))
        for p in range(5)
        for take in range(2)
    ]
    table = [([1 + 2 * p, 3 + 2 * p], b"") for p in range(5)]
    records = [
        record(*each) for each in ([([11, 16], b""), *faces, *table] if with_table else faces)
    ]
    (tmp_path / "train.rec").write_bytes(b"".join(records))
    offsets = np.cumsum([0, *map(len, records)])[:-1]
    write(tmp_path / "train.idx", [f"{key}\t{offset}" for key, offset in enumerate(offsets)][::-1])
    store = studio.store("recordio", tmp_path)
    assert (list(store.media.subjects), list(store.media.lengths)) == (list("01234"), [2] * 5)
    vectors = unit(store.features.astype(float))
    assert np.mean((vectors[::2] @ vectors[1::2].T).argmax(axis=1) == np.arange(5)) >= 0.8


def test_ms_celeb_trains_an_embedder_that_then_embeds(studio, tmp_path):
    root, lines, listed = tmp_path / "ms", [], []
    for person, rank in itertools.product(range(7), range(3)):
        picture = base64.b64encode(
            encode_jpeg(studio.picture(person, rank)[45:205, 45:205])
        ).decode()
        lines.append(f'm.0_{person}\t{rank}\thttp://"a\thttp://b\tFaceId-0\tAAAA\t{picture}')
        listed += [f"{person}/m.0_{person}_{rank}-FaceId-0.jpg"] * (rank < 2)
    write(root / "Faces.tsv", lines)
    write(root / "washed.txt", listed)
    write(root / "msceleb1m_lfw_overlaplist.txt", ["6"])
    media = studio.store("ms_celeb", root).media
    assert (list(media.subjects), list(media.lengths)) == (list("012345"), [2] * 6)

    backbone = {
        "name": "sphere4",
        "width": 0.1,
        "dimension": 8,
        "steps": 30,
        "batch": 8,
        "validate_every": 30,
        "learning_rate": 0.003,
    }
    fields = (
        studio.fields
        | AVERAGE
        | {"data.name": "ms_celeb", "data.path": root}
        | {f"backbone.{k}": v for k, v in backbone.items()}
    )
    marn("embed", "features", tmp_path / "w", fields)
    losses = logged(tmp_path / "w/embedder")
    assert losses[30] < losses[10]
    assert "backbone.steps is 30 there" in refusal(
        "embed", "features", tmp_path / "w", fields | {"backbone.steps": 5}
    )


@given(st.from_regex(r"m\.[0-9a-z][0-9a-z_]{0,6}", fullmatch=True), st.integers(0, 200))
def test_every_form_of_clean_list(tmp_path_factory, mid, rank):
    path = tmp_path_factory.mktemp("list") / "list.txt"
    write(
        path,
        [
            f"{mid}/{rank}-FaceId-0.jpg 5",
            "",
            f"77/{mid}_{rank}-FaceId-0.jpg",
            f"m.x {mid}/{rank}_FaceId-0.jpg",
        ],
    )
    assert list(read_clean_list(path)) == [
        (f"{mid} {rank} FaceId-0".encode(), label) for label in (mid, "77", "m.x")
    ]


def test_wildest_faces(studio, tmp_path):
    rows = ["path,frame,box,subject,clip,source,split"]
    for person, (video, split) in itertools.product(
        range(3), enumerate(("train", "validation", "test"))
    ):
        write_video(tmp_path / f"{person}{video}.mp4", studio.frames(person, video, 3 + video))
        rows += [
            f'{person}{video}.mp4,{n},"{CORNERED}",p{person},shot{video}{min(n, 1)},'
            f"v{person}{video},{split}"
            for n in range(3)
        ]
    write(tmp_path / "manifest.csv", [*rows, '00.mp4,0,"1,1,9,9",,,,'])
    fields = studio.fields | {
        "data.path": tmp_path,
        "baselines": "majority_vote",
        "train.steps": 40,
        "train.learning_rate": 0.01,
    }
    results = marn("run", "wildest_faces", tmp_path / "w", fields)
    assert results["datasets"][0]["media"] == 18
    found = results["methods"]["attentive_pool"]["protocols"]["classification"]
    assert found["shot_accuracy"] == found["frame_accuracy"] == 1
    assert "52.6 / 52.2" in (tmp_path / "w/report/report.md").read_text()
    write(tmp_path / "manifest.csv", [row.replace("v02", "v00") for row in rows])
    assert "source 'v00' is in both train and test" in refusal(
        "run", "wildest_faces", tmp_path / "leak", fields
    )


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("ytf", "cs.tau.ac.il"),
        ("ijbs", "cs6_metadata.csv"),
        ("pasc", "Notre Dame"),
        ("ijbc", "NIST"),
        ("umdfaces", "ultraface"),
        ("ms_celeb", "withdrawn"),
    ],
)
def test_a_missing_dataset_says_where_to_apply(studio, tmp_path, name, hint):
    assert hint in refusal(
        "prepare",
        "features",
        tmp_path / "w",
        studio.fields | {"data.name": name, "data.path": tmp_path},
    )
