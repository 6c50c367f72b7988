// Whoever migrates owns what a migration creates. The owner may be a login which is retired later, and which has made
// no grants to the roles that use the store. These statements give new objects the owner and grants of an older table.

/**
 * Gives `table` the owner and the grants of `model`. A table without `column` was there before, is not the store's,
 * and fails the migration.
 */
export function tableLike(model: string, table: string, column: string): string {
  return `DO $$
DECLARE
  entry record;
BEGIN
  IF NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = to_regclass('${table}') AND attname = '${column}') THEN
    RAISE 'The store needs the name ${table}, which another table has. Rename that table.';
  END IF;
  EXECUTE 'ALTER TABLE ${table} OWNER TO ' || ${ownerOf(model)};
  FOR entry IN SELECT grantee, privilege_type FROM pg_class, aclexplode(relacl) WHERE oid = to_regclass('${model}') LOOP
    EXECUTE format('GRANT %s ON ${table} TO %s', entry.privilege_type,
      CASE entry.grantee WHEN 0 THEN 'PUBLIC' ELSE CAST(CAST(entry.grantee AS regrole) AS text) END);
  END LOOP;
END $$`
}

/** Gives a function the owner of `model`. */
export function functionLike(model: string, name: string): string {
  return `DO $$ BEGIN
  EXECUTE 'ALTER FUNCTION ${name} OWNER TO ' || ${ownerOf(model)};
END $$`
}

function ownerOf(table: string): string {
  return `(SELECT CAST(CAST(relowner AS regrole) AS text) FROM pg_class WHERE oid = to_regclass('${table}'))`
}
