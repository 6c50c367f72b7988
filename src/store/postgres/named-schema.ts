// This file implements the `schema` option. Migrations name their tables without a schema, and find the right one
// through the search path.
import { invalidOption } from '../../common/errors.js'
import { requireName } from '../values.js'

/** PostgreSQL would cut a longer name short, so two names could mean one schema. */
const MAX_NAME_BYTES = 63

export function requireSchemaName(schema: string | undefined): string | undefined {
  if (schema === undefined) return undefined
  requireName('schema', schema)
  // In a search path, "$user" stands for another name even when it is quoted.
  if (Buffer.byteLength(schema) <= MAX_NAME_BYTES && !/^(pg_|\$user$)/.test(schema)) return schema
  throw invalidOption(
    `schema is ${JSON.stringify(schema)}. Give up to ${MAX_NAME_BYTES} bytes, and not "$user" or a name that begins with pg_.`,
  )
}

/** Escapes whatever could end a quoted block, or look like a parameter to a library. */
function literal(text: string): string {
  const hex = (character: string) => `\\x${character.charCodeAt(0).toString(16).padStart(2, '0')}`
  return `E'${text.replace(/[^\w .,\u0080-\uffff-]/g, hex)}'`
}

/** CREATE SCHEMA IF NOT EXISTS would need the right to create one even where it exists. */
function createIfMissing(schema: string): string {
  return `IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = ${literal(schema)}) THEN
  EXECUTE 'CREATE SCHEMA ' || quote_ident(${literal(schema)});
END IF;
PERFORM set_config('search_path', quote_ident(${literal(schema)}), true);`
}

/** Creates the schema if it is missing, and makes it the search path of this transaction. */
export const enterNamedSchema = (schema: string) => `DO $$ BEGIN ${createIfMissing(schema)} END $$`

/**
 * Makes a script run in `schema`. The result is one statement, so the search path is as before whether it succeeds or
 * fails, inside a migration tool's transaction or outside one. Like `postgresStore`, the statement refuses to leave an
 * older store behind.
 */
export function scriptInSchema(schema: string, versionTable: string, script: string): string {
  return `DO $lameduck$
DECLARE
  previous_path text := current_setting('search_path');
BEGIN
IF to_regclass('${versionTable}') IS NOT NULL AND NOT EXISTS (
  SELECT FROM pg_tables WHERE schemaname = ${literal(schema)} AND tablename = '${versionTable}'
) THEN
  RAISE 'The store has tables in another schema of the search path. Move them first, or give this store another prefix.';
END IF;
${createIfMissing(schema)}

${script}
PERFORM set_config('search_path', previous_path, true);
END $lameduck$;
`
}
