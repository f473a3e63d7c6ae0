"""Files from Hugging Face."""

from pathlib import Path, PurePosixPath

from marn_jax.errors import InputError


def download(
    address: str,
    advice: str = "check the name, or download it and give its path",
    revision: str | None = None,
) -> Path:
    """The local copy of "hf://owner/repository/file". The cache is asked before the hub."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    parts = address.removeprefix("hf://").split("/", 2)
    if len(parts) < 3:
        raise InputError(f"{address} must name a file, as hf://owner/repository/file")
    repository, filename = "/".join(parts[:2]), parts[2]
    try:
        cached = try_to_load_from_cache(repository, filename, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        return Path(hf_hub_download(repository, filename, revision=revision))
    except Exception as error:  # The hub's errors and its HTTP client's share no other base.
        raise InputError(
            f"could not download {filename} from https://huggingface.co/{repository} "
            f"({type(error).__name__}); {advice}"
        ) from error


def download_beside(address: str, place: str) -> Path:
    """The file at `place`, relative to the one at `address`, and from the same commit."""
    filename = PurePosixPath(address.removeprefix("hf://").split("/", 2)[-1])
    # The cache keeps a commit's files in a folder that is named after it.
    commit = download(address).parents[len(filename.parts) - 1].name
    return download(f"{address.rpartition('/')[0]}/{place}", f"{address} needs it", commit)
