"""From failed cases to a few findings: what fits the bytes, the smallest case, who fails."""
