import pytest
from hypothesis import HealthCheck, settings

import fstlm
from fstlm.compiled.kernels import load_kernels
from fstlm.inference import contexts, pool, traversal
from fstlm.sources import function, source

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.register_profile("long", settings.get_profile("seeded"), max_examples=2000)
settings.load_profile("seeded")


def pytest_configure():
    """Compiles before the workers start, so that no test waits for it or sees its message."""
    load_kernels()


def starve(monkeypatch):
    """Leaves every cache no room, so that a search starts each afresh at every position."""
    monkeypatch.setattr(pool, "CACHED_WORDS", 0)
    monkeypatch.setattr(traversal, "CACHED_ROWS", 0)
    monkeypatch.setattr(contexts, "COPIED_PROBABILITIES", 0)
    monkeypatch.setattr(source, "CACHED_PROBABILITIES", 0)
    monkeypatch.setattr(function, "CACHED_HISTORIES", 1)


@pytest.fixture(params=["roomy", "starved", "batched"])
def engine(request, monkeypatch):
    """Runs a test as it is, with every cache starved, and with functions batched like a network."""
    if request.param == "starved":
        starve(monkeypatch)
    if request.param == "batched":
        monkeypatch.setattr(function.FunctionSource, "batch_size", 8)
    return request.param


@pytest.fixture(scope="session")
def gpt2():
    return fstlm.load("openai-community/gpt2")


def pytest_make_parametrize_id(val, argname):
    """Workers must agree on each test's name, and an archive's bytes hold the time it was made."""
    return argname if isinstance(val, bytes) and val.startswith((b"\x1f\x8b", b"PK")) else None
