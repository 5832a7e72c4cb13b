"""`via = "labgrid://PLACE"`: a board that a labgrid coordinator lends."""
