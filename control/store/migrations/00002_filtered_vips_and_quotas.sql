-- core.Upgrade rewrites the objects. This version also keeps out the earlier release, which would
-- ignore default quotas and leave VIPs in the default group.

-- +goose Up
-- When the PostgreSQL that last had this database was started; see postgres.go.
ALTER TABLE clock ADD COLUMN postgres_start TEXT NOT NULL DEFAULT '';
