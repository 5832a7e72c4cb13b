"""What every layer needs: errors, dtypes, text and plugins."""

import time

IMPORTED_NS = time.time_ns()
"""Every other module of crossrig's was read after this time."""
