"""The agent, and the client that talks to it."""
