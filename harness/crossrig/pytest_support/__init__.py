"""The working parts of the pytest plugin. `crossrig.plugin` loads them only when needed."""
