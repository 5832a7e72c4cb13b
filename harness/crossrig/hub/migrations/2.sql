-- Version 2. An outage may also be of the kind 'stopped', and a report may be a replay file, whose
-- format is 'replay/NAME'.

ALTER TABLE outages ADD COLUMN console TEXT NOT NULL DEFAULT '';  -- The last lines before it

ALTER TABLE runs ADD COLUMN scope TEXT NOT NULL DEFAULT '';  -- Such as 'filtered', if it left things out
ALTER TABLE runs ADD COLUMN remarks TEXT NOT NULL DEFAULT '[]';  -- JSON: pairs of a label and a text

CREATE TABLE tests (  -- The results of users' own tests.
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    project TEXT NOT NULL,
    name TEXT NOT NULL,
    device TEXT NOT NULL,   -- A device or a pool. Empty for a test that took none.
    outcome TEXT NOT NULL,  -- passed, failed or skipped
    seconds REAL NOT NULL,
    code TEXT NOT NULL,     -- Equal for the same code. Empty if that is not known.
    message TEXT NOT NULL
);
CREATE INDEX tests_by_run ON tests (run);
CREATE INDEX tests_by_name ON tests (project, name, device, run);
CREATE INDEX tests_failed ON tests (run) WHERE outcome = 'failed';
