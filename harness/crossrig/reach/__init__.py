"""Which of the user's code is specific to a CPU, which builds compile it, and which lines ran."""
