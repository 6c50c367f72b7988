// postgres.js pipelines a transaction's statements, and version 3 sends them even after the transaction has ended.
import { setImmediate } from 'node:timers/promises'
import { transactionEnded } from '../../store/database.js'
import { codeOf } from '../../store/postgres/adapter.js'
import { rolledBack } from '../../store/postgres/database.js'
import type { PostgresJsHandle, Query } from './statements.js'

export type TransactionCallback = (handle: PostgresJsHandle) => unknown

/** These methods take a callback, and run it in a savepoint. Version 3 has only the first. */
export const SAVEPOINT_METHODS = ['savepoint', 'begin']
const MAY_END_TRANSACTION = /^(COMMIT|ROLLBACK|PREPARE)/
const NO_ACTIVE_TRANSACTION = '25P01'
const TRANSACTION_ENDED_CODES = [NO_ACTIVE_TRANSACTION, '25P02', 'TRANSACTION_ROLLED_BACK']
/** This statement fails in a transaction that has failed, and outside a transaction. */
const CHECK_STILL_OPEN = 'SAVEPOINT lameduck_check'

/** postgres.js awaits each query of an array that a callback returns. */
export const settle = async (result: unknown) => (Array.isArray(result) ? Promise.all(result) : result)
const never = () => new Promise<never>(() => {})
const ignore = () => {}

/** Lets the statements of one of the store's transactions through, one at a time, for as long as it is open. */
export class TransactionGate {
  /** Maps each stand-in to its gate, and to the handle that it stands for. */
  static readonly byStandIn = new WeakMap<object, { gate: TransactionGate; handle: PostgresJsHandle }>()
  #last: Promise<unknown> = Promise.resolve()
  #refusal: (() => Error) | undefined
  #isReleased = false

  /** Begins a transaction, and gives `work` a stand-in for its `sql` that goes through a gate. */
  static async transaction<Result>(
    begin: (callback: TransactionCallback) => Promise<unknown>,
    work: (standIn: PostgresJsHandle) => Promise<Result>,
  ): Promise<Result> {
    const gate = new TransactionGate()
    let outcome: Promise<Result> | undefined
    try {
      await begin((handle) => {
        outcome = work(gate.#standInFor(handle)).then(async (result) => {
          await gate.pass(() => gate.#finish(handle))
          return result
        })
        outcome.catch(() => gate.#close())
        return gate.#unlessReleased(outcome.then(ignore))
      })
      return await (outcome as Promise<Result>)
    } finally {
      gate.#close()
      gate.#isReleased = true
    }
  }

  get isOpen(): boolean {
    return !this.#refusal
  }

  /** Runs `send` once every earlier statement has been answered, unless the transaction has ended by then. */
  pass<Result>(send: () => Promise<Result>): Promise<Result> {
    const answer = this.#last.then(() => (this.#refusal ? Promise.reject(this.#refusal()) : send()))
    this.#last = answer.catch(ignore)
    return answer
  }

  #close(): void {
    this.#refusal = transactionEnded
  }

  /**
   * Checks before the commit that the transaction is still open. Version 3 does not notice a COMMIT that is answered
   * with ROLLBACK, and version 4 resolves after `tx.rollback()`.
   */
  async #finish(handle: PostgresJsHandle): Promise<void> {
    this.#close()
    await handle.unsafe(CHECK_STILL_OPEN).catch((error) => {
      throw TRANSACTION_ENDED_CODES.includes(codeOf(error)) ? rolledBack(error) : error
    })
  }

  /**
   * When a callback settles, version 3 sends its COMMIT or ROLLBACK even to a connection that was lost or given back,
   * which may by then serve someone else. So the promise of such a callback never settles.
   */
  async #unlessReleased(outcome: Promise<unknown>): Promise<unknown> {
    // The news of a lost connection comes just after the failure of its statement.
    await outcome.catch(() => setImmediate())
    return this.#isReleased ? never() : outcome
  }

  #standInFor(handle: PostgresJsHandle): PostgresJsHandle {
    const call = (method: unknown, args: unknown[]) =>
      this.#hold(handle, Reflect.apply(method as TransactionCallback, handle, args))
    const standIn: PostgresJsHandle = new Proxy(handle, {
      apply: (target, _, args) => call(target, args),
      get: (target, name: string) => {
        const member = Reflect.get(target, name)
        if (typeof member !== 'function') return member
        if (SAVEPOINT_METHODS.includes(name)) return (...args: unknown[]) => this.#nest(member, args)
        if (name === 'notify') return (...args: unknown[]) => this.pass(() => member(...args))
        return ['unsafe', 'file', 'batch'].includes(name) ? (...args: unknown[]) => call(member, args) : member
      },
    })
    TransactionGate.byStandIn.set(standIn, { gate: this, handle })
    return standIn
  }

  /**
   * Makes a query wait at the gate. A query that is only a fragment of another is never handed over, so it takes no
   * turn.
   */
  #hold(handle: PostgresJsHandle, made: unknown): unknown {
    const query = made as Query
    const { handler } = query
    if (typeof handler !== 'function') return made
    const send = async () => {
      handler(query)
      // The loop over a cursor may make statements of its own.
      if (query.cursorFn) return
      // A COMMIT that fails ends the transaction too.
      const mayHaveEnded = await query.then(
        ({ command }) => MAY_END_TRANSACTION.test(command ?? ''),
        (error) => error?.severity === 'ERROR',
      )
      if (mayHaveEnded) await this.#checkStillOpen(handle)
    }
    query.handler = Object.assign(() => void this.pass(send).catch((error) => query.reject(error)), handler)
    return query
  }

  /**
   * Asks the server whether the transaction is still open. postgres.js does not show the transaction's status, and
   * ROLLBACK TO is answered just as ROLLBACK is.
   */
  async #checkStillOpen(handle: PostgresJsHandle): Promise<void> {
    await handle.unsafe(CHECK_STILL_OPEN).catch((error) => {
      if (codeOf(error) === NO_ACTIVE_TRANSACTION) this.#refusal ??= rolledBack
    })
  }

  #nest(savepoint: (...args: unknown[]) => Promise<unknown>, args: unknown[]): Promise<unknown> {
    const isTemplate = Array.isArray(args[0])
    const work = (
      isTemplate ? (inner) => Reflect.apply(inner as never, undefined, args) : args.at(-1)
    ) as TransactionCallback
    return new Promise((resolve, reject) => {
      const callback: TransactionCallback = async (inner) => {
        const outcome = (async () => settle(work(this.#standInFor(inner))))()
        await outcome.catch(ignore)
        if (this.isOpen) return outcome
        reject(this.#refusal?.())
        return never()
      }
      const open = async () => void savepoint(...(isTemplate ? [] : args.slice(0, -1)), callback).then(resolve, reject)
      this.pass(open).catch(reject)
    })
  }
}
