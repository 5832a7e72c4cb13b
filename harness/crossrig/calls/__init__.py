"""Calls into an artifact on a leased device: the wire, batches and crashes."""
