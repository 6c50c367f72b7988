import { readFileSync, readlink } from 'node:fs'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { pause, within } from '../../common/wait.js'

const POLL_MS = 5
/** A free thread answers within microseconds, unless the machine is overloaded. */
const MIN_ANSWER_WAIT_MS = 20
/** The free threads take turns, so a thread that has missed this many rounds counts as busy. */
const MAX_MISSED_ROUNDS = 16
/** One check can fail because the event loop was blocked, so a second is made even after the deadline. */
const MIN_CHECKS = 2
/** On a throttled machine a free thread can miss several checks, so at the deadline an answer this old still counts. */
const MAX_ANSWER_AGE_MS = 300
const DEFAULT_THREADS = 4
const MAX_THREADS = 1024

const FILE_OPERATION = 'a file operation'
const OTHER_WORK = 'crypto, zlib or a native addon'

/**
 * Watches libuv's thread pool. `process.exit()` joins the pool's threads, and so never returns while a thread is stuck:
 * https://github.com/nodejs/node/issues/17872
 *
 * Node lists only some kinds of pool work. To find the rest, this class sends probes through the pool. A probe is a
 * small file operation whose answer names the thread that ran it, so a thread that never answers is busy.
 */
export class ThreadPool {
  /** The probe that no thread has answered yet. Node lists it as a file operation too. */
  #probe: Promise<string | undefined> | undefined
  /** When each thread last answered, by `performance.now()`. */
  readonly #answeredAt = new Map<string, number>()

  /** Returns the kinds of pool work that Node lists as under way. Node lists no crypto, zlib or addon's work. */
  listedWork(): string[] {
    const types = process.getActiveResourcesInfo()
    const files = types.filter((type) => /^(FSReq|CloseReq)/.test(type)).length - (this.#probe ? 1 : 0)
    const hasDnsLookUp = types.some((type) => /^Get(Addr|Name)InfoReq/.test(type))
    return [...(files > 0 ? [FILE_OPERATION] : []), ...(hasDnsLookUp ? ['a DNS look-up'] : [])]
  }

  /** Waits for the pool's work to end. Resolves to the name of what is stuck after `timeoutMs`, if anything is. */
  async stuckAfter(timeoutMs: number): Promise<string | undefined> {
    const deadline = performance.now() + timeoutMs
    for (let check = 1; ; check++) {
      const now = performance.now()
      const isLate = now >= deadline
      // An endless run of quick operations is always listed, but it holds no thread and so is not stuck.
      if (now >= deadline - MAX_ANSWER_AGE_MS || this.listedWork().length === 0) {
        const allAnswer = await this.#everyThreadAnswers(isLate ? now - MAX_ANSWER_AGE_MS : now, deadline)
        // Node lists the last probe until its callback has returned.
        await nextTurn()
        if (allAnswer !== false && this.listedWork().length === 0) return undefined
        if (allAnswer && isLate) return undefined
      }
      if (isLate && check >= MIN_CHECKS) return this.listedWork().join(' and ') || OTHER_WORK
      await pause(POLL_MS)
    }
  }

  /** Whether each thread has answered a probe since `since`. Resolves to undefined on a system other than Linux. */
  async #everyThreadAnswers(since: number, deadline: number): Promise<boolean | undefined> {
    const threads = countThreads()
    if (threads === undefined) return undefined
    const answered = new Set([...this.#answeredAt].flatMap(([thread, at]) => (at >= since ? [thread] : [])))
    for (let repeats = 0; answered.size < threads; ) {
      this.#probe ??= probeThread().finally(() => {
        this.#probe = undefined
      })
      const probe = this.#probe
      if (!(await within(Math.max(deadline - performance.now(), MIN_ANSWER_WAIT_MS), probe))) return false
      const thread = await probe
      if (thread === undefined) return undefined
      this.#answeredAt.set(thread, performance.now())
      repeats = answered.has(thread) ? repeats + 1 : 0
      if (repeats > threads * MAX_MISSED_ROUNDS) return false
      answered.add(thread)
    }
    return true
  }
}

/** `/proc/thread-self` is a link that names the thread that reads it. */
function probeThread(): Promise<string | undefined> {
  return new Promise<string | undefined>((resolve) => {
    readlink('/proc/thread-self', (error, thread) => resolve(error ? undefined : thread))
  }).catch(() => undefined)
}

/**
 * An app may set the pool's size too late for it to count, so the smaller of the first and the present value is taken.
 * A count that is too high would make a free pool check stuck.
 */
function countThreads(): number | undefined {
  try {
    const atStart = /(?:^|\0)UV_THREADPOOL_SIZE=([^\0]*)/.exec(readFileSync('/proc/self/environ', 'latin1'))?.[1]
    const sizes = [atStart, process.env.UV_THREADPOOL_SIZE].map((text) =>
      text === undefined ? DEFAULT_THREADS : Math.max(Number.parseInt(text, 10) || 1, 1),
    )
    return Math.min(...sizes, MAX_THREADS)
  } catch {
    return undefined
  }
}
