-- Version 1 of the store. Times are milliseconds since 1970.
CREATE TABLE projects (
  id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE, created INTEGER NOT NULL,
  deleted INTEGER NOT NULL DEFAULT 0);
CREATE TABLE project_tags (
  project INTEGER REFERENCES projects, key TEXT, value TEXT NOT NULL, PRIMARY KEY (project, key)) WITHOUT ROWID;
INSERT INTO projects VALUES (0, 'Default', unixepoch() * 1000, 0);

-- parent, type and process repeat tags. seen is the time of the last heartbeat.
CREATE TABLE runs (
  id INTEGER PRIMARY KEY AUTOINCREMENT, uuid TEXT NOT NULL UNIQUE, project INTEGER NOT NULL REFERENCES projects,
  name TEXT NOT NULL, user TEXT NOT NULL, status TEXT NOT NULL, started INTEGER NOT NULL, ended INTEGER,
  deleted INTEGER NOT NULL DEFAULT 0, parent TEXT NOT NULL DEFAULT '', type TEXT NOT NULL DEFAULT '',
  process TEXT, seen INTEGER);
CREATE INDEX runs_by_start ON runs (project, deleted, started);
CREATE INDEX runs_by_parent ON runs (parent, deleted) WHERE parent != '';
CREATE TABLE params (
  run INTEGER, key TEXT, value TEXT NOT NULL, PRIMARY KEY (run, key)) WITHOUT ROWID;
CREATE TABLE tags (
  run INTEGER, key TEXT, value TEXT NOT NULL, PRIMARY KEY (run, key)) WITHOUT ROWID;
-- A value is a real, or the text 'NaN', which SQLite would otherwise turn into NULL.
CREATE TABLE points (
  run INTEGER, key TEXT, step INTEGER, time INTEGER, value, PRIMARY KEY (run, key, step, time, value)) WITHOUT ROWID;
CREATE TABLE latest (
  run INTEGER, key TEXT, step INTEGER, time INTEGER, value, PRIMARY KEY (run, key)) WITHOUT ROWID;
CREATE TABLE artifacts (
  run INTEGER, path TEXT, digest TEXT NOT NULL, size INTEGER NOT NULL, PRIMARY KEY (run, path)) WITHOUT ROWID;
CREATE INDEX artifacts_by_digest ON artifacts (digest);
CREATE TRIGGER forget_run AFTER DELETE ON runs BEGIN
  DELETE FROM params WHERE run = old.id;
  DELETE FROM tags WHERE run = old.id;
  DELETE FROM points WHERE run = old.id;
  DELETE FROM latest WHERE run = old.id;
  DELETE FROM artifacts WHERE run = old.id;
END;

-- A key with a board is a worker's. A browser's session is a row with `expires`, under its key's name.
CREATE TABLE keys (
  hash TEXT PRIMARY KEY, name TEXT NOT NULL, board TEXT NOT NULL, created INTEGER NOT NULL, expires INTEGER) WITHOUT ROWID;

-- keeper is the name of the key that enrolled it.
CREATE TABLE boards (
  name TEXT PRIMARY KEY, description TEXT NOT NULL, seen INTEGER NOT NULL, keeper TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE jobs (
  id INTEGER PRIMARY KEY AUTOINCREMENT, uuid TEXT NOT NULL UNIQUE, board TEXT NOT NULL, owner TEXT NOT NULL,
  label TEXT NOT NULL, request TEXT NOT NULL, run TEXT NOT NULL, state TEXT NOT NULL, time_limit REAL NOT NULL,
  attempts INTEGER NOT NULL DEFAULT 0, stopping INTEGER NOT NULL DEFAULT 0, lease TEXT, expires INTEGER,
  created INTEGER NOT NULL, started INTEGER, ended INTEGER, log TEXT NOT NULL DEFAULT '', result TEXT);
CREATE INDEX jobs_by_state ON jobs (state, board);
CREATE UNIQUE INDEX one_job_a_board ON jobs (board) WHERE state = 'running';
-- An input's name is its digest.
CREATE TABLE job_files (
  job INTEGER, name TEXT, digest TEXT NOT NULL, size INTEGER NOT NULL, PRIMARY KEY (job, name)) WITHOUT ROWID;
CREATE INDEX job_files_by_digest ON job_files (digest);

-- Contents that have lost a user, and may have no other.
CREATE TABLE orphans (digest TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TRIGGER drop_artifact AFTER DELETE ON artifacts BEGIN INSERT OR IGNORE INTO orphans VALUES (old.digest); END;
CREATE TRIGGER drop_job_file AFTER DELETE ON job_files BEGIN INSERT OR IGNORE INTO orphans VALUES (old.digest); END;
CREATE VIEW used_contents AS SELECT digest FROM artifacts UNION ALL SELECT digest FROM job_files;
