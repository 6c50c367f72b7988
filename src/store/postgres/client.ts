// These helpers work on the pg client under a library's transaction, and serve every adapter.
import type { Client, Connection, Pool, PoolClient, Query, QueryResult } from 'pg'
import { within } from '../../common/wait.js'
import type { Row } from '../database.js'
import type { Sql } from '../sql.js'
import type { Bracket } from './adapter.js'
import { notATransaction } from './database.js'
import { hasUnknownStatus, isIdle } from './transaction-status.js'

export const textOf = (statement: Sql) => statement.text((position) => `$${position}`)

/** Whether the client is pg's JavaScript client. The native client has no `connection` to write to. */
export const speaksProtocol = (client: unknown) => typeof Object(client).connection?.parse === 'function'

/**
 * Sends the statement and its bracket as one message, so they cost one round trip and no statement of the user's can
 * come between them. Nothing is sent if the transaction has ended when their turn comes, as the statement would commit
 * alone.
 */
export function queryInTransaction(client: PoolClient, statement: Sql, bracket?: Bracket): Promise<Row[]> {
  const ClientQuery = (client.constructor as unknown as { Query: typeof Query }).Query
  // This query is sent only for the transaction status that ends its answer. An error carries that status too.
  if (hasUnknownStatus(client)) client.query('SELECT 1').catch(() => {})
  return new Promise((resolve, reject) => {
    const config = { text: textOf(statement), values: [...statement.values] }
    const query = new ClientQuery(config, (error, answer: QueryResult | QueryResult[]) => {
      if (error) reject(error)
      else resolve((Array.isArray(answer) ? (answer.at(bracket ? 1 : -1) as QueryResult) : answer).rows)
    })
    // Without parameters pg would use the simple protocol, which cannot share a message.
    if (bracket) Object.assign(query, { requiresPreparation: () => true })
    const submit = query.submit.bind(query)
    // pg fails a query whose `submit` returns an error, and sends nothing.
    query.submit = (connection) => {
      if (isIdle(client)) return notATransaction()
      return bracket ? submitInside(bracket, connection, submit) : submit(connection)
    }
    client.query(query)
  })
}

function submitInside({ before, after }: Bracket, connection: Connection, submit: (connection: Connection) => void) {
  function send(statement: Sql): void {
    connection.parse({ name: '', text: textOf(statement), types: [] }, true)
    connection.bind({ values: statement.values as string[] }, true)
    connection.execute({}, true)
  }
  // pg ends the message with `sync`, so the second statement has to go in just before it.
  const { sync } = connection
  connection.sync = () => {
    send(after)
    sync.call(connection)
  }
  connection.stream.cork?.()
  try {
    send(before)
    return submit(connection)
  } finally {
    connection.sync = sync
    connection.stream.uncork?.()
  }
}

/** Rejects as soon as the connection is lost, so that a callback which hangs does not keep its place in the pool. */
export function unlessLost<Result>(client: PoolClient | undefined, work: Promise<Result>): Promise<Result> {
  if (!client) return work
  return new Promise((resolve, reject) => {
    client.on('error', reject)
    work.then(resolve, reject).finally(() => client.off('error', reject))
  })
}

export async function queryAlone(source: Pool | PoolClient, statement: Sql): Promise<Row[]> {
  return (await source.query(textOf(statement), [...statement.values])).rows
}

const patchedDrivers = new WeakSet<object>()

/**
 * Gives a stand-in for the pg module, whose clients have an error listener from the start. Knex 2 and Sequelize listen
 * only once they have connected, so a server that stops just then would crash the process.
 */
export function catchingEarlyErrors<Driver extends { Client?: typeof Client }>(driver: Driver): Driver {
  const Original = driver?.Client
  if (!Original || patchedDrivers.has(driver)) return driver
  const value = new Proxy(Original, { construct: (_, [settings]) => new Original(settings).on('error', () => {}) })
  const standIn = Object.create(driver, { Client: { value } })
  patchedDrivers.add(standIn)
  return standIn
}

/** Resolves to the client if it connects within `timeoutMs`. A client that connects too late is closed. */
export async function connectedWithin(timeoutMs: number, connecting: Promise<Client>): Promise<Client> {
  if (await within(timeoutMs, connecting, { holdProcess: false })) return connecting
  connecting.then((late) => late.end()).catch(() => {})
  throw new Error('The database did not accept a connection in time.')
}
