import { syncBuiltinESMExports } from 'node:module'
import { within } from '../../common/wait.js'
import type { Log } from '../log.js'
import { forceExit } from './force-exit.js'
import { ThreadPool } from './thread-pool.js'

/** The wait for the thread pool leaves this long for the line that names what is stuck. */
const LAST_LINE_MS = 50

/** Hears of a `process.exit()`. If it returns true, that call returns, and its caller runs on. */
type ExitHold = (code: number) => boolean

/** Lets the lifecycle hold back other code's `process.exit()`, and end the process itself later. */
export class ProcessExit {
  readonly threadPool = new ThreadPool()
  readonly #log: Log
  /** The newest first. */
  #holds: ExitHold[] = []
  #patched = false

  constructor(log: Log) {
    this.#log = log
  }

  /** Until this is first called, `process.exit` is left as it is. */
  intercept(hold: ExitHold): void {
    this.#holds = [hold, ...this.#holds.filter((other) => other !== hold)]
    if (this.#patched) return
    this.#patched = true
    const original = process.exit
    process.exit = ((...args: [number?]) => {
      const code = Number(args[0] ?? process.exitCode ?? 0)
      if (!this.#holds.some((each) => each(code))) original.apply(process, args)
    }) as typeof process.exit
    // This reaches code that has `import { exit } from 'node:process'`.
    syncBuiltinESMExports()
  }

  /** Nothing is waited for, not even a file operation or a DNS look-up that `process.exit()` would wait for. */
  now(code: number): never {
    return this.#exit(code, this.threadPool.listedWork().length > 0)
  }

  /** Writes to a pipe are asynchronous, and `process.exit()` drops those still queued. */
  async afterOutput(code: number, timeoutMs: number): Promise<never> {
    const deadline = performance.now() + timeoutMs
    const stuck = await this.threadPool.stuckAfter(timeoutMs - LAST_LINE_MS)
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
