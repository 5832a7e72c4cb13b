"""Saves tensors on each device, and loads each distinct file on every device.

It needs to know nothing of a format, since a file is right if it loads as the tensors that went in.

1. `survey` finds what the saver and the loader take: dtypes, ranks, names and counts.
2. `running` has every cell save the suite's samples, and keeps each distinct file once. Where the
   files of one sample differ, every cell loads them all.
3. From that, `matrix` decides which files are good. A bad file counts against its savers, and a
   good one that does not load counts against that loader.
4. Each cell then runs its own cases, and `investigator` explains those that fail. `comparing` says
   where and why two files differ.

A worker does the first two steps once for all cells. The host is one more party if it knows the
format. `damage` cuts and changes the files. `weights` sends the user's own tensors the same way.
"""
