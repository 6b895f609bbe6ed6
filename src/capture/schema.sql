-- Format 1. A later format must come with a migration from this one.
CREATE TABLE captures (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    time INTEGER NOT NULL DEFAULT (unixepoch()),
    request_id TEXT NOT NULL,
    route TEXT NOT NULL,
    model TEXT NOT NULL,
    model_digest TEXT NOT NULL,
    risk REAL NOT NULL,
    is_flagged INTEGER NOT NULL,
    probability REAL NOT NULL,
    shadow_disagrees INTEGER NOT NULL DEFAULT 0,
    has_feedback INTEGER NOT NULL DEFAULT 0,
    -- These three are JSON lists of spans. An empty list means clean, and NULL not labelled.
    feedback TEXT,
    review TEXT,
    label TEXT GENERATED ALWAYS AS (coalesce(review, feedback))
) STRICT;
CREATE INDEX captures_by_request ON captures (request_id);
CREATE INDEX captures_by_time ON captures (time);

-- Apart from the captures, so that listing those reads few pages.
CREATE TABLE texts (
    number INTEGER PRIMARY KEY REFERENCES captures ON DELETE CASCADE,
    language TEXT NOT NULL,
    prompt TEXT NOT NULL,
    answer TEXT NOT NULL,
    -- These three are JSON.
    context TEXT NOT NULL,
    report TEXT NOT NULL,
    shadow_report TEXT
) STRICT;
