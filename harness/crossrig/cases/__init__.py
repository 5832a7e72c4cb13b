"""The vocabulary that suites, diagnosis and the verdict share."""
