from spanscore.observe.server import LOOPBACK_NAMES, host_name

__all__ = ["LOOPBACK_NAMES", "host_name"]
