"""How agents and clients reach a hub. It needs only the standard library, so it runs on devices.

A hub speaks HTTP on one port. Three of its routes upgrade the connection to a plain byte stream:

    /api/v1/devices/NAME/link          an agent's lasting link, which carries lines of JSON
    /api/v1/devices/NAME/relay         a client's way to the agent
    /api/v1/devices/NAME/tunnels/KEY   the agent's end of that, asked for over the link

The hub joins the last two, and gRPC runs through them untouched.
"""

DEFAULT_HUB_PORT = 7358
API = "/api/v1"
UPGRADE = "crossrig-hub"
ACTIONS = ("drain", "restore", "revoke")
"""All that a hub can ask an agent to do."""

PING_SECONDS = 5.0
SILENCE_SECONDS = 20.0
"""Either end drops a link on which it has heard nothing for this long."""
CONSOLE_BYTES = 64 << 10
MAX_LINE_BYTES = 4 << 20
MAX_RUN_BYTES = 32 << 20
