"""`--coverage`: a tracefile in lcov's format, merged over the cells."""

from crossrig.check.results import Results
from crossrig.reach.counts import merged


def render(results: Results) -> str:
    whole, lines = merged(results.counts.values()), ["TN:"]
    for file, counts in sorted(whole.lines.items()):
        if "\n" in file:
            continue
        own = sorted((line, key[1]) for key, line in whole.starts.items() if key[0] == file)
        calls = [(whole.functions[file, name], name) for _, name in own]
        lines += [f"SF:{file}", *(f"FN:{line},{name}" for line, name in own)]
        lines += [f"FNDA:{count},{name}" for count, name in calls]
        lines += [f"FNF:{len(calls)}", f"FNH:{sum(count > 0 for count, _ in calls)}"]
        lines += [f"DA:{line},{count}" for line, count in sorted(counts.items())]
        lines += [f"LF:{len(counts)}", f"LH:{sum(count > 0 for count in counts.values())}"]
        lines.append("end_of_record")
    return "\n".join(lines) + "\n"
