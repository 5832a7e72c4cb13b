"""A run, in three steps: `plan` what was asked for, `execute` it, and reach a `verdict`."""
