import pytest

from tests.realx_bench.datasets.samples import GREEN, RED, png


@pytest.fixture(scope="session")
def realx_table():
    """Two invented rows in RealX-Bench's schema, as the `datasets` library holds them."""
    import datasets

    columns = {
        "query": ["Which city?", "How many?"],
        "answer": ["Bombay or Mumbai", "3"],
        "perception": [1, 0],
        "search": [1, 1],
        "reason": [1, 0],
        "image": [{"bytes": png(colour), "path": "gone.png"} for colour in (RED, GREEN)],
    }
    return datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())
