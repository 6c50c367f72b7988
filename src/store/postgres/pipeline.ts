import type { PoolClient, Query, QueryResult } from 'pg'
import type { Row } from '../database.js'
import type { Sql } from '../sql.js'
import { textOf } from './client.js'

/**
 * Sends statements in one round trip, and gives the rows of `main`. The other statements must return no rows, and all
 * values must be strings or null. After an error the server skips the rest.
 */
export function pipeline(client: PoolClient, statements: readonly Sql[], main?: Sql): Promise<Row[]> {
  const ClientQuery = (client.constructor as unknown as { Query: typeof Query }).Query
  return new Promise((resolve, reject) => {
    // Behind a pooler, `SilenceWatch` looks for a waiting client's statement by this text. If the text is empty, any
    // statement of this login counts as a match.
    const query = new ClientQuery(main ? textOf(main) : '', (error, answers: QueryResult | QueryResult[]) => {
      if (error) reject(error)
      else resolve(main ? ((Array.isArray(answers) ? answers[statements.indexOf(main)] : answers)?.rows ?? []) : [])
    })
    query.submit = (connection) => {
      connection.stream.cork?.()
      for (const statement of statements) {
        connection.parse({ name: '', text: textOf(statement), types: [] }, true)
        connection.bind({ values: statement.values as string[] }, true)
        if (statement === main) connection.describe({ type: 'P' }, true)
        connection.execute({}, true)
      }
      connection.sync()
      connection.stream.uncork?.()
    }
    client.query(query)
  })
}
