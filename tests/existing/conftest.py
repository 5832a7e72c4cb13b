collect_ignore = ["samples"]
