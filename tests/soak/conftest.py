from tests.cluster.conftest import cluster, plane, proxy

__all__ = ["cluster", "plane", "proxy"]
