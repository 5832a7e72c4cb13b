"""Cases, what they expect, and how an answer is judged. The suites share these."""
