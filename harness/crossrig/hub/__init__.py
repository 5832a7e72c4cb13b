"""The hub: a relay, a history and a page. crossrig_rpc.hub describes its wire.

`history` is the database, `devices` holds the agents' links, and `relay` joins clients to agents.
`api` and `pages` are the routes, and `main` starts it all on one event loop. Those need Tornado.
`runs` and `printing` serve the commands that call a hub, and do not.
"""

READY = "crossrig hub listening on "
"""Starts the first line of standard output. The page's address follows."""
