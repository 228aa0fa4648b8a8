from tests.provisioners.gcp.conftest import cloud, hold

__all__ = ["cloud", "hold"]
