"""Files that stand in for the tools of the target, and run on this machine."""
