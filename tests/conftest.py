import os
import tarfile
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["NO_GCE_CHECK"] = "true"
os.environ["HF_HUB_OFFLINE"] = "1"
# Tests spend their time compiling small programs, not running them.
os.environ["XLA_FLAGS"] = (
    "--xla_backend_optimization_level=1 --xla_cpu_parallel_codegen_split_count=1"
)
for threads in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(threads, "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that the workers end together."""
    slowest = ("test_clusters", "test_manual", "test_accelerators", "test_contract")
    items.sort(key=lambda item: item.path.stem not in slowest)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    import jax

    base = tmp_path_factory.getbasetemp()
    os.environ["MARN_CACHE"] = str(base / "cache")
    # Workers and the commands that tests start share what any of them has compiled.
    compiled = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "compiled")
    for name, value in (
        ("compilation_cache_dir", compiled),
        ("persistent_cache_min_compile_time_secs", 0),
    ):
        os.environ[f"JAX_{name.upper()}"] = str(value)
        jax.config.update(f"jax_{name}", value)


@pytest.fixture
def figures():
    """Ask for this to have reports draw their figures."""


@pytest.fixture(autouse=True)
def no_figures_unless_asked(request, monkeypatch):
    """Drawing is most of a small report's time."""
    if "figures" not in request.fixturenames:
        monkeypatch.setattr("marn_jax.reporting.report.draw_figures", lambda *_: None)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real faces and published models; see docs/architecture.md."""
    if not os.environ.get("MARN_TEST_DATA"):
        pytest.skip("needs real faces and models: set MARN_TEST_DATA")
    folder = Path(os.environ["MARN_TEST_DATA"]).resolve()
    os.environ["MARN_MODELS"] = str(folder / "models")
    return folder


def unpacked(name, real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp(name)
    with tarfile.open(real_data / f"{name}.tar") as archive:
        archive.extractall(folder, filter="data")
    return folder / name


@pytest.fixture(scope="session")
def awkward(real_data, tmp_path_factory):
    return unpacked("awkward", real_data, tmp_path_factory)


@pytest.fixture(scope="session")
def reported(real_data, tmp_path_factory):
    return unpacked("reported", real_data, tmp_path_factory)


@pytest.fixture(scope="session")
def sface(real_data):
    from marn_jax import load_embedder

    return load_embedder("sface", precision="float32")


@pytest.fixture(scope="session")
def photographs(real_data):
    """LFW's people who have two photographs or more in the test data, with their files."""
    people = (sorted(folder.glob("*.jpg")) for folder in sorted((real_data / "lfw/lfw").iterdir()))
    return [files for files in people if len(files) > 1]
