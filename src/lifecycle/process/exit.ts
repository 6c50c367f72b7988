import { syncBuiltinESMExports } from 'node:module'
import { within } from '../../common/wait.js'
import { wrapMethod } from '../../common/wrap-method.js'
import type { Log } from '../log.js'
import { forceExit } from './force-exit.js'
import { ThreadPool } from './thread-pool.js'

/** The wait for the thread pool leaves this long for the line that names what is stuck. */
const LOG_RESERVE_MS = 50

/** Is asked about each `process.exit()`. If it returns true, the process does not exit and the caller runs on. */
type ExitHold = (code: number) => boolean

/** Lets the lifecycle hold back other code's `process.exit()`, and end the process itself later. */
export class ProcessExit {
  readonly threadPool = new ThreadPool()
  readonly #log: Log
  /** The newest hold comes first, and so is asked first. */
  #holds: ExitHold[] = []
  #isWrapped = false

  constructor(log: Log) {
    this.#log = log
  }

  /** Lets `hold` cancel calls of `process.exit()`. Until this method is first called, `process.exit` is untouched. */
  intercept(hold: ExitHold): void {
    this.#holds = [hold, ...this.#holds.filter((other) => other !== hold)]
    if (this.#isWrapped) return
    this.#isWrapped = true
    wrapMethod(process, 'exit', (exit, args) => {
      const code = Number(args[0] ?? process.exitCode ?? 0)
      if (!this.#holds.some((each) => each(code))) exit(...args)
    })
    // This gives the wrapper to code that has `import { exit } from 'node:process'`.
    syncBuiltinESMExports()
  }

  /** Exits at once, without waiting even for a file operation or a DNS look-up, as `process.exit()` would. */
  now(code: number): never {
    return this.#exit(code, this.threadPool.listedWork().length > 0)
  }

  /**
   * Exits once stdout and stderr are flushed. Writes to a pipe can be asynchronous, and `process.exit()` drops the
   * writes that are still queued: https://github.com/nodejs/node/issues/53242
   */
  async afterOutput(code: number, timeoutMs: number): Promise<never> {
    const deadline = performance.now() + timeoutMs
    const stuck = await this.threadPool.stuckAfter(timeoutMs - LOG_RESERVE_MS)
    if (stuck) this.#log.error(`${stuck} is stuck in Node's thread pool, so the process is ended by force`)
    const streams = [process.stdout, process.stderr]
    const flushed = Promise.all(streams.map((stream) => new Promise((resolve) => stream.write('', resolve))))
    await within(deadline - performance.now(), flushed)
    return stuck ? this.#exit(code || 1, true) : this.#exit(code, false)
  }

  #exit(code: number, byForce: boolean): never {
    this.#holds = []
    // This listener is the last, so the app's own still run, and a logger can flush in one.
    if (byForce) process.once('exit', () => forceExit(code))
    return process.exit(code)
  }
}
