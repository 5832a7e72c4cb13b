"""Talks to agents."""

from crossrig_rpc.client.endpoint import Endpoint

__all__ = ["Endpoint"]
