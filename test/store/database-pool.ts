import pg from 'pg'
import { startPostgres } from '../support/servers/postgres.js'

const EMPTY = `
  do $$ declare name text; begin
    for name in select nspname from pg_namespace where nspname !~ '^pg_|^information_schema$' loop
      execute format('drop schema %I cascade', name);
    end loop;
  end $$;
  create schema public authorization pg_database_owner;
  grant usage on schema public to public`

async function runOnce(url, sql) {
  const client = new pg.Client(url)
  await client.connect()
  await client.query(sql).finally(() => client.end())
}

/** Starts a PostgreSQL whose databases are used again, since emptying one costs a fraction of creating one. */
export async function startDatabasePool() {
  const server = await startPostgres()
  const admin = new pg.Pool({ connectionString: server.url })
  const urlOf = (name) => server.url.replace(/postgres$/, name)
  const finished = []
  let count = 0

  /** A database gets a new name, so that a client which an earlier test left behind cannot reach it. */
  async function reuse(old, name) {
    await admin.query(`alter database ${old} allow_connections false`)
    await admin.query('select pg_terminate_backend(pid) from pg_stat_activity where datname = $1', [old])
    await admin.query(`alter database ${old} rename to ${name}`)
    await admin.query(`alter database ${name} reset all; alter database ${name} allow_connections true`)
    await runOnce(urlOf(name), EMPTY)
  }

  return {
    /** Resolves to the URL of an empty database, which belongs to the test until it ends. */
    async take(t) {
      const name = `test_${count++}`
      const old = finished.shift()
      await (old ? reuse(old, name) : admin.query(`create database ${name}`))
      // Vitest runs these hooks last to first, so the test's own connections have closed by then.
      t.onTestFinished(() => void finished.push(name))
      return urlOf(name)
    },
    async stop() {
      await admin.end()
      await server.stop()
    },
  }
}
