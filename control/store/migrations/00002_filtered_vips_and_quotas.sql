-- The tables stay as they are, and core.Upgrade rewrites the objects in them. This version keeps
-- out the earlier release, which would ignore default quotas and leave VIPs in the default group.

-- +goose Up
SELECT 1;
