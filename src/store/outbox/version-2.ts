import type { SqlDialect } from '../database.js'
import { functionLike } from '../postgres/ownership.js'

/** The tables that version 2 adds for the outbox, without their prefix. Each becomes a member of `Tables`. */
export const OUTBOX_TABLES = ['outbox_errors'] as const

/**
 * The statements that upgrade the outbox to version 2. They only add, because version 1's code runs on the result. Each
 * is safe to run twice, since users may apply the printed script again.
 */
export function outboxVersion2(p: string, { name, adoptTable }: SqlDialect): string[] {
  const index = `CREATE INDEX IF NOT EXISTS ${p}outbox`
  return [
    // This table holds the time and stack of a message's last error. The time of publication is part of the message's
    // id.
    `CREATE TABLE IF NOT EXISTS ${p}outbox_errors (seq bigint PRIMARY KEY, failed_at bigint NOT NULL, stack text)`,
    // A planner cannot tell that the first two indexes overlap with version 1's, so it never prefers the older indexes,
    // which read far more rows.
    `${index}_lines ON ${p}outbox (key, seq) WHERE NULLIF(state, 'ready') IS NOT NULL`,
    `${index}_due ON ${p}outbox (state, topic, (retry_at + 0)) WHERE retry_at + 0 IS NOT NULL`,
    `${index}_failed ON ${p}outbox (state, seq) WHERE state IN ('failing', 'parked')`,
    `${index}_failed_id ON ${p}outbox (id) WHERE state IN ('failing', 'parked')`,
    ...adoptTable(`${p}outbox`, `${p}outbox_errors`, 'failed_at'),
    // SQLite has one writer at a time, so its rows are numbered in the order of their commits already.
    ...(name === 'postgres' ? commitOrder(p) : []),
  ]
}

/**
 * Numbers a row again as its transaction commits, under a lock on its key that lasts until the commit can be seen.
 *
 * The keys of all outboxes share 512 locks, so that no transaction fills the server's lock table. Each insert notes its
 * lock in a setting, which a savepoint rolls back with the row. The commit takes them all in ascending order, and only
 * after the user's own deferred checks, which may wait for rows. An empty update queues the trigger again behind those.
 * The row is found by its address, since reading an index would make serializable publishers conflict.
 */
function commitOrder(p: string): string[] {
  const setting = `'lameduck.outbox_locks'`
  const noted = `coalesce(current_setting(${setting}, true), '')`
  return [
    `CREATE OR REPLACE FUNCTION ${p}outbox_note_key() RETURNS trigger LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  noted text := ${noted};
  wanted text := ' ' || (hashtext(NEW.key) & 511);
BEGIN
  IF strpos(noted || ' ', wanted || ' ') = 0 THEN
    noted := set_config(${setting}, noted || wanted, true);
  END IF;
  RETURN NEW;
END $$`,

    // This function runs as its owner, because the role that commits may have no right to the table. It has no lock
    // timeout, since it waits only for other commits, and one large commit must not fail the rest. Naming the table
    // through the search path lets the plan be cached.
    `CREATE OR REPLACE FUNCTION ${p}outbox_order() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET lock_timeout = 0 AS $$
DECLARE
  noted text := ${noted};
BEGIN
  PERFORM set_config('search_path', 'pg_catalog, ' || quote_ident(TG_TABLE_SCHEMA) || ', pg_temp', true);
  IF TG_OP = 'INSERT' THEN
    UPDATE ${p}outbox SET topic = topic WHERE ctid = NEW.ctid;
    RETURN NULL;
  END IF;
  IF noted <> '' THEN
    PERFORM pg_advisory_xact_lock(hashtext('lameduck.outbox'), wanted)
    FROM unnest(CAST(string_to_array(ltrim(noted), ' ') AS integer[])) AS wanted ORDER BY wanted;
    noted := set_config(${setting}, '', true);
  END IF;
  UPDATE ${p}outbox SET seq = DEFAULT WHERE ctid = NEW.ctid;
  RETURN NULL;
END $$`,
    `REVOKE ALL ON FUNCTION ${p}outbox_order() FROM PUBLIC`,
    functionLike(`${p}outbox`, `${p}outbox_note_key`),
    functionLike(`${p}outbox`, `${p}outbox_order`),

    `DROP TRIGGER IF EXISTS note_key ON ${p}outbox`,
    `CREATE TRIGGER note_key BEFORE INSERT ON ${p}outbox
FOR EACH ROW WHEN (NEW.key IS NOT NULL) EXECUTE FUNCTION ${p}outbox_note_key()`,
    `DROP TRIGGER IF EXISTS commit_order ON ${p}outbox`,
    `CREATE CONSTRAINT TRIGGER commit_order AFTER INSERT ON ${p}outbox DEFERRABLE INITIALLY DEFERRED
FOR EACH ROW EXECUTE FUNCTION ${p}outbox_order()`,
    `DROP TRIGGER IF EXISTS commit_order_last ON ${p}outbox`,
    `CREATE CONSTRAINT TRIGGER commit_order_last AFTER UPDATE OF topic ON ${p}outbox DEFERRABLE INITIALLY DEFERRED
FOR EACH ROW WHEN (pg_trigger_depth() > 0) EXECUTE FUNCTION ${p}outbox_order()`,
  ]
}
