import { once } from 'node:events'
import { createServer } from 'node:net'
import { drizzle } from 'drizzle-orm/node-postgres'
import knex from 'knex'
import { Kysely, PostgresDialect } from 'kysely'
import { fromDrizzle } from 'lameduck/drizzle'
import { fromKnex } from 'lameduck/knex'
import { fromKysely } from 'lameduck/kysely'
import { postgresStore } from 'lameduck/postgres'
import { sqliteStore } from 'lameduck/sqlite'
import Database from 'libsql'
import pg from 'pg'
import { afterAll, expect, test } from 'vitest'

/** Each case must be refused before it connects. One that is not reaches only this. */
const server = createServer((socket) => socket.destroy()).listen(0, '127.0.0.1')
await once(server, 'listening')
afterAll(() => void server.close())
const unused = { host: '127.0.0.1', port: server.address().port }
const pool = new pg.Pool(unused)
const withOptions = (options) => () => sqliteStore(new Database(':memory:'), options)

test.for([
  ['a file name', () => sqliteStore('shop.db'), 'takes an open database'],
  ['a pg Client', () => postgresStore(new pg.Client(unused)), 'not a Client'],
  ['Knex with no adapter', () => postgresStore(knex({ client: 'pg' })), 'fromKnex(knex)'],
  ['Knex on another database', () => fromKnex(knex({ client: 'mysql' })), "whose client is 'pg'"],
  ['Kysely without its pool', () => fromKysely(new Kysely({ dialect: new PostgresDialect({ pool }) })), 'the pg Pool'],
  ['Drizzle on one connection', () => fromDrizzle(drizzle(new pg.Client(unused))), 'not a Client'],
  ['a misspelt option', withOptions({ prefx: 'a_' }), 'no option "prefx"'],
  ['a prefix that is not a name', withOptions({ prefix: 'a; --' }), 'lower-case letters'],
  ['a lockTimeout of 0', withOptions({ lockTimeout: 0 }), 'lockTimeout'],
  ['an idleTimeout that PostgreSQL cannot hold', () => postgresStore(pool, { idleTimeout: 2 ** 31 }), 'idleTimeout'],
])('%s is refused', async ([, open, message]) => {
  await expect(async () => open()).rejects.toMatchObject({
    code: 'LAMEDUCK_INVALID_OPTION',
    message: expect.stringContaining(message),
  })
})
