import type { SqlDialect } from '../database.js'
import { functionLike } from '../postgres/ownership.js'

/**
 * A late claim writes the key after the callback. Another transaction that holds the key's row may be waiting for the
 * callback's rows. Giving up well within PostgreSQL's `deadlock_timeout` of 1 s makes the late claim the side that
 * rolls back.
 */
const LATE_CLAIM_WAIT_MS = 100

/**
 * On PostgreSQL, two functions hold the SQL of a new key. A function keeps its plans, as a prepared statement would, and
 * is safe behind a pooler. Both run with their caller's rights, and find the table through the schema that they are given.
 */
export function keysVersion2(p: string, { name, now }: SqlDialect): string[] {
  if (name !== 'postgres') return []
  const nowMs = now.texts[0]
  return [
    // This function returns null for a new key, `[]` for a key that must be claimed before the callback, and otherwise
    // the key's row.
    `CREATE OR REPLACE FUNCTION ${p}keys_find(
  home text, lock_name text, key_kind text, key_scope text, key_text text, lock_ms text, idle_ms text
) RETURNS text LANGUAGE plpgsql SET search_path = pg_catalog AS $$
DECLARE
  unused text := set_config('lock_timeout', lock_ms, true) || set_config('idle_in_transaction_session_timeout', idle_ms, true)
    || set_config('search_path', home || ', pg_temp', true);
BEGIN
  -- A stricter level could not see what the lock's last holder wrote.
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    RETURN '[]';
  END IF;
  unused := pg_advisory_xact_lock(hashtextextended(lock_name, 0));
  RETURN (SELECT CASE WHEN expires_at >= ${nowMs} THEN CAST(json_build_array(fingerprint, result) AS text) ELSE '[]' END
    FROM ${p}keys WHERE kind = key_kind AND scope = key_scope AND key = key_text);
END $$`,

    `CREATE OR REPLACE FUNCTION ${p}keys_save(
  home text, own_role text, key_kind text, key_scope text, key_text text, print text, answer text, ttl bigint
) RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog SET lock_timeout = ${LATE_CLAIM_WAIT_MS} AS $$
DECLARE
  users_role text := current_setting('role');
  unused text := set_config('search_path', home || ', pg_temp', true);
BEGIN
  IF users_role <> own_role THEN
    unused := set_config('role', own_role, true);
  END IF;
  INSERT INTO ${p}keys (kind, scope, key, fingerprint, result, expires_at)
  VALUES (key_kind, key_scope, key_text, print, answer, ${nowMs} + ttl) ON CONFLICT DO NOTHING;
  IF NOT FOUND THEN
    RAISE serialization_failure USING MESSAGE = 'Another transaction has committed this key.';
  END IF;
  IF users_role <> own_role THEN
    unused := set_config('role', users_role, true);
  END IF;
  RETURN false;
END $$`,

    `GRANT EXECUTE ON FUNCTION ${p}keys_find, ${p}keys_save TO PUBLIC`,
    functionLike(`${p}keys`, `${p}keys_find`),
    functionLike(`${p}keys`, `${p}keys_save`),
  ]
}
