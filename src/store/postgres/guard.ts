// Keeps a callback's statements from committing alone after a COMMIT or ROLLBACK of its own. The guard sits on the pg
// client, so it serves every library that is built on pg.
import { AsyncResource } from 'node:async_hooks'
import type { PoolClient } from 'pg'
import { wrapMethod } from '../../common/wrap-method.js'
import { rolledBack } from './database.js'
import { isIdle } from './transaction-status.js'

type PgQueryMethod = (...args: unknown[]) => unknown

/**
 * Any statement may end the transaction, so the guard holds the next statement until that answer has come. In pg's own
 * queue, or in its pipeline, the next statement would be sent unchecked.
 */
export class TransactionGuard {
  static readonly #all = new WeakMap<PoolClient, TransactionGuard>()
  readonly #client: PoolClient & { readyForQuery?: boolean }
  readonly #waiting: (() => void)[] = []
  #isOn = false
  #isClosed = false

  /** The first call wraps the client's `query`, which works as before while the guard is off. */
  static of(client: PoolClient): TransactionGuard {
    const guard = TransactionGuard.#all.get(client) ?? new TransactionGuard(client)
    TransactionGuard.#all.set(client, guard)
    return guard
  }

  private constructor(client: PoolClient) {
    this.#client = client
    const close = () => {
      this.#isClosed = true
      this.#advance()
    }
    client.on('drain', () => this.#advance())
    client.on('error', close).on('end', close)
    wrapMethod(client, 'query', (send, args) => this.#query(send, args))
  }

  /** A statement that is made from now on is refused if no transaction is open when its turn comes. */
  turnOn(): void {
    this.#isOn = true
  }

  /**
   * The guard must be turned off before the client goes back to its pool. Statements that are waiting are still
   * checked.
   */
  turnOff(): void {
    this.#isOn = false
  }

  get #isBusy(): boolean {
    return this.#client.readyForQuery === false && !this.#isClosed
  }

  #query(send: PgQueryMethod, args: unknown[]): unknown {
    const isGuarded = this.#isOn
    const attempt = () => (isGuarded && isIdle(this.#client) ? refuse(this.#client, args, rolledBack()) : send(...args))
    if (this.#waiting.length === 0 && !(isGuarded && this.#isBusy)) return attempt()
    const answer = new Promise((resolve) => {
      const takeTurn = () => {
        try {
          resolve(attempt())
        } catch (error) {
          resolve(refuse(this.#client, args, error))
        }
      }
      // Tracing finds a statement's parent in the context of its caller.
      this.#waiting.push(AsyncResource.bind(takeTurn))
    })
    if (isSubmittable(args[0])) return args[0]
    return callbackOf(args) ? undefined : answer
  }

  #advance(): void {
    while (this.#waiting.length > 0 && !this.#isBusy) this.#waiting.shift()?.()
  }
}

/** A cursor, a stream or one of pg's own `Query` objects. */
interface Submittable {
  callback?: unknown
  handleError(error: unknown, connection: unknown): void
}

const isSubmittable = (query: unknown): query is Submittable => typeof Object(query).submit === 'function'

function callbackOf(args: unknown[]): PgQueryMethod | undefined {
  return [...args.slice(1), Object(args[0]).callback].findLast((arg) => typeof arg === 'function')
}

/** Fails a call of `client.query` in the way that pg would, for each form of its arguments. */
export function refuse(client: PoolClient, args: unknown[], error: unknown): unknown {
  const [query, callback] = [args[0], callbackOf(args)]
  if (!isSubmittable(query)) return callback ? process.nextTick(callback, error) : Promise.reject(error)
  if (callback) query.callback ??= callback
  process.nextTick(() => query.handleError(error, Object(client).connection))
  return query
}
