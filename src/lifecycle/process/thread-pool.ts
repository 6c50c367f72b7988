import { readFileSync, readlink } from 'node:fs'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { pause, within } from '../../common/wait.js'

const POLL_MS = 5
/** A free thread answers within microseconds, unless the machine is overloaded. */
const ANSWER_MS = 20
/** The free threads take turns, so a thread that has missed this many rounds counts as busy. */
const MAX_MISSED_ROUNDS = 16
/** One look can fail because the event loop was blocked, so even a deadline that has passed allows a second. */
const MIN_LOOKS = 2
/** On a throttled machine a free thread can miss several looks, so at the deadline an answer this old still counts. */
const RECENT_MS = 300
const DEFAULT_THREADS = 4
const MAX_THREADS = 1024

const FILE_OPERATION = 'a file operation'
const OTHER_WORK = 'crypto, zlib or a native addon'

/** Watches libuv's thread pool. `process.exit()` joins its threads, and so never returns while one of them is stuck. */
export class ThreadPool {
  /** The question that no thread has answered yet. It is a file operation itself. */
  #question: Promise<string | undefined> | undefined
  /** When each thread last answered, by `performance.now()`. */
  readonly #answeredAt = new Map<string, number>()

  /** The kinds of pool work that Node lists as under way. It lists no crypto, zlib or addon's work. */
  listedWork(): string[] {
    const types = process.getActiveResourcesInfo()
    const files = types.filter((type) => /^(FSReq|CloseReq)/.test(type)).length - (this.#question ? 1 : 0)
    const looksUp = types.some((type) => /^Get(Addr|Name)InfoReq/.test(type))
    return [...(files > 0 ? [FILE_OPERATION] : []), ...(looksUp ? ['a DNS look-up'] : [])]
  }

  /** Waits for the pool's work to end. Resolves to the name of what is stuck after `timeoutMs`, if anything is. */
  async stuckAfter(timeoutMs: number): Promise<string | undefined> {
    const deadline = performance.now() + timeoutMs
    for (let look = 1; ; look++) {
      const now = performance.now()
      const isLate = now >= deadline
      // An endless run of quick operations is always listed, but it holds no thread and so is not stuck.
      if (now >= deadline - RECENT_MS || this.listedWork().length === 0) {
        const allAnswer = await this.#everyThreadAnswers(isLate ? now - RECENT_MS : now, deadline)
        // Node lists the last question until its callback has returned.
        await nextTurn()
        if (allAnswer !== false && this.listedWork().length === 0) return undefined
        if (allAnswer && isLate) return undefined
      }
      if (isLate && look >= MIN_LOOKS) return this.listedWork().join(' and ') || OTHER_WORK
      await pause(POLL_MS)
    }
  }

  /** On Linux, `/proc/thread-self` names the thread that reads it. Elsewhere this resolves to undefined. */
  async #everyThreadAnswers(since: number, deadline: number): Promise<boolean | undefined> {
    const threads = countThreads()
    if (threads === undefined) return undefined
    const answered = new Set([...this.#answeredAt].flatMap(([thread, at]) => (at >= since ? [thread] : [])))
    for (let repeats = 0; answered.size < threads; ) {
      this.#question ??= askThread().finally(() => {
        this.#question = undefined
      })
      const question = this.#question
      if (!(await within(Math.max(deadline - performance.now(), ANSWER_MS), question))) return false
      const thread = await question
      if (thread === undefined) return undefined
      this.#answeredAt.set(thread, performance.now())
      repeats = answered.has(thread) ? repeats + 1 : 0
      if (repeats > threads * MAX_MISSED_ROUNDS) return false
      answered.add(thread)
    }
    return true
  }
}

function askThread(): Promise<string | undefined> {
  return new Promise<string | undefined>((resolve) => {
    readlink('/proc/thread-self', (error, thread) => resolve(error ? undefined : thread))
  }).catch(() => undefined)
}

/**
 * An app may set the pool's size too late for it to count, so the smaller of the first and the present value is taken.
 * A count that is too high would make a free pool look stuck.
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
