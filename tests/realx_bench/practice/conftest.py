import pytest

from mmagent.realx_bench.practice import synthesize

# Under this seed, the second search item needs a visit and the first does not.
SETTINGS = {"seed": 4, "train": 10, "validation": 0, "test": 0}


@pytest.fixture(scope="session")
def practice(tmp_path_factory):
    """Ten training items, two of each family, with the real index. Tests must not change it."""
    folder = tmp_path_factory.mktemp("practice")
    synthesize(folder, **SETTINGS)
    return folder
