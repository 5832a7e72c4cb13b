"""An agent's limits and policies."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AgentSettings:
    slots: int = 1
    heartbeat_timeout: float = 15.0
    store_quota: int = 32 << 30
    max_output: int = 4 << 30
    """Bytes that one run may print and send back as files."""
    max_memory: int = 0
    """Resident bytes of one program and its children. 0 for three quarters of the device's."""
    max_seconds: float = 24 * 3600.0
    quarantine_after: int = 3
    """Failures of the link or the device in a row."""
    health_every: float = 30.0
    """Seconds of idleness between checks. 0 for no checks but those that end a quarantine."""
    recover_command: str | None = None
    health_command: str | None = None
    prepare_command: str | None = None
    cleanup_command: str | None = None
    command_timeout: float = 600.0
    """Seconds for each of those four commands."""

    @property
    def has_lease_hooks(self) -> bool:
        return bool(self.prepare_command or self.cleanup_command)
