from tests.cloud.conftest import cloud, hold

__all__ = ["cloud", "hold"]
