import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from marn_jax import InputError
from marn_jax.features.media import Media
from marn_jax.features.store import StoreWriter, open_store, store_exists


def media_of(lengths):
    names = np.arange(len(lengths)).astype(str)
    return Media(names, np.array(lengths), names, names, names, names, {"group": names})


@given(st.lists(st.integers(0, 3000), min_size=1, max_size=4), st.integers(1, 3))
def test_shares_written_in_any_order_make_the_whole(tmp_path_factory, lengths, shares):
    folder, media = tmp_path_factory.mktemp("store"), media_of([*lengths, 1])
    features = np.random.default_rng(0).normal(size=(media.lengths.sum(), 3)).astype(np.float16)
    for share in reversed(range(shares)):
        assert not store_exists(folder)
        writer = StoreWriter(folder, media, {"embedder": "test"})
        for frames in writer.missing((share, shares)):
            writer.write(frames, features[frames])
        assert writer.seal() == (share == 0)
    store = open_store(folder)
    np.testing.assert_array_equal(store.features, features)
    assert (store.provenance, list(store.media.columns)) == ({"embedder": "test"}, ["group"])
    assert not writer.missing()


@pytest.mark.parametrize("loss", ["deleted", "zeroed"])
def test_blocks_lost_from_an_unfinished_store_are_written_again(tmp_path, loss):
    writer, path = StoreWriter(tmp_path, media_of([5000]), {}), tmp_path / "features.f16"
    first, second, third = writer.missing()
    for frames in (first, second):
        writer.write(frames, np.ones((len(frames), 4)))
    path.unlink() if loss == "deleted" else path.write_bytes(bytes(99) + path.read_bytes()[99:])
    writer.write(third, np.ones((len(third), 4)))
    assert not writer.seal()
    assert writer.missing() == ([first, second] if loss == "deleted" else [first])


def test_overflow_truncation_and_newer_formats_are_refused(tmp_path):
    writer = StoreWriter(tmp_path, media_of([2]), {})
    with pytest.raises(InputError, match="float16"):
        writer.write(range(2), np.full((2, 4), 1e6))
    writer.write(range(2), np.ones((2, 4)))
    writer.seal()
    (tmp_path / "features.f16").write_bytes(b"short")
    with pytest.raises(InputError, match="missing or damaged"):
        open_store(tmp_path)
    (tmp_path / "store.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="upgrade"):
        open_store(tmp_path)
