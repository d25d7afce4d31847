-- Version 1. Times are microseconds since 1970.
--
-- The first write adds the table clock (ahead, seen), with one row: see clock.go.
-- All times but added are ahead of the system's by clock.ahead, which is 0 unless
-- the system's clock has jumped.

CREATE TABLE entries (
    seq        INTEGER PRIMARY KEY,
    id         TEXT NOT NULL UNIQUE,
    host       TEXT NOT NULL,
    added      INTEGER NOT NULL,
    due        INTEGER, -- NULL for a dead letter; under a lease, when that runs out
    lease      INTEGER, -- the random token of the last claim, until it is settled
    deliveries INTEGER NOT NULL,
    status     INTEGER NOT NULL,
    error      TEXT NOT NULL
) STRICT;

CREATE INDEX entries_due ON entries (host, due) WHERE due IS NOT NULL;

-- Apart from entries, so that a claim does not write the body again.
CREATE TABLE requests (
    seq  INTEGER PRIMARY KEY,
    data BLOB NOT NULL
) STRICT;

-- The line in which hosts wait. A host that is served goes to the back, and none
-- has a turn later than both its last service and its first due entry.
CREATE TABLE hosts (
    host TEXT PRIMARY KEY,
    turn INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX hosts_turn ON hosts (turn);

CREATE TRIGGER entry_added AFTER INSERT ON entries WHEN new.due IS NOT NULL BEGIN
    INSERT INTO hosts VALUES (new.host, new.due)
    ON CONFLICT DO UPDATE SET turn = excluded.turn WHERE excluded.turn < turn;
END;

CREATE TRIGGER entry_scheduled AFTER UPDATE OF due ON entries WHEN new.due IS NOT NULL AND new.lease IS NULL BEGIN
    INSERT INTO hosts VALUES (new.host, new.due)
    ON CONFLICT DO UPDATE SET turn = excluded.turn WHERE excluded.turn < turn;
END;

CREATE TRIGGER entry_removed AFTER DELETE ON entries BEGIN
    DELETE FROM requests WHERE seq = old.seq;
END;
