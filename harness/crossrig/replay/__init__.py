"""Files that hold one finding's case, and running them again."""
