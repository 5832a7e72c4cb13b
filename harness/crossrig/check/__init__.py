"""`crossrig check`: runs the suites on a lab, through pytest and xdist."""
