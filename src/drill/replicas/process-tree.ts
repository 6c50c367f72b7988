import { setTimeout as sleep } from 'node:timers/promises'
import { childrenOf, membersOfGroup, sessionOf, startTimeOf, stdinOf, unlessGone } from './proc.js'

const POLL_MS = 20
const HAS_PROC = process.platform === 'linux'

/** How a tree is asked to end before it is killed. */
export interface StopPolicy {
  readonly signal: NodeJS.Signals
  /** The milliseconds from the signal to SIGKILL. */
  readonly grace: number
  /**
   * Who gets the signal.
   * - `top`: the leader, which may pass it on, and then whatever the leader leaves behind.
   * - `pid1`: the same, but the leader is `unshare`, and its child stands in its place.
   * - `all`: every process at once, since a shell passes nothing on.
   * - `foreground`: the same, but what runs in the background is neither signalled nor killed.
   */
  readonly reach: 'top' | 'pid1' | 'all' | 'foreground'
}

export interface StopOptions {
  /** Cuts the grace period short. */
  skipGrace?: AbortSignal | undefined
  /** The top process has had its signal already. Many services take a second signal for an order to quit at once. */
  signalled?: boolean | undefined
}

/** Process ids with their start times, which tell a descendant from an unrelated process that later got the same id. */
export type Descendants = [pid: number, started: string][]

/**
 * The leader of a process group and everything that it starts. A descendant may leave the group. Linux's /proc shows
 * such a descendant only while its parent lives, so `scan` has to be called before anything that may end a parent.
 */
export class ProcessTree {
  readonly leader: number
  readonly #descendants: Map<number, string>
  #released = false

  constructor(leader: number, descendants: Descendants = []) {
    this.leader = leader
    this.#descendants = new Map(descendants)
  }

  scan(): Descendants {
    const parents = new Set([this.leader, ...this.#survivors()])
    for (const parent of parents) {
      for (const child of childrenOf(parent)) {
        const started = startTimeOf(child)
        if (started === undefined) continue
        this.#descendants.set(child, started)
        parents.add(child)
      }
    }
    return [...this.#descendants]
  }

  /** Sends the signal synchronously, and SIGKILL to the processes that are left after the grace period. */
  async stop({ signal, grace, reach }: StopPolicy, { skipGrace, signalled }: StopOptions = {}): Promise<void> {
    if (this.#released) return
    const deadline = performance.now() + grace
    const mayWait = () => !this.#released && !skipGrace?.aborted && performance.now() < deadline
    const untilGone = async (pids: number[]) => {
      while (pids.some(isRunning) && mayWait()) await sleep(POLL_MS)
    }

    if (reach === 'foreground') {
      const foreground = HAS_PROC ? this.#foreground([this.leader]) : [-this.leader]
      send(signal, foreground)
      await untilGone(foreground)
      send('SIGKILL', this.#foreground(foreground.filter(isRunning)))
      return this.release()
    }
    if (reach !== 'all') {
      this.scan()
      if (!signalled) send(signal, reach === 'pid1' ? childrenOf(this.leader) : [this.leader])
      await untilGone([this.leader])
    }
    if (mayWait()) {
      const rest = this.#members()
      send(signal, rest)
      await untilGone(rest)
    }
    this.kill()
  }

  /** Lets the processes run on. This object sends them no further signal. */
  release(): void {
    this.#released = true
  }

  /** Only the first call has an effect, since the leader's id may be reused afterwards. */
  kill(): void {
    if (this.#released) return
    this.release()
    this.scan()
    send('SIGKILL', [-this.leader, ...this.#survivors().flatMap((pid) => [-pid, pid])])
  }

  #survivors(): number[] {
    return [...this.#descendants].filter(([pid, started]) => startTimeOf(pid) === started).map(([pid]) => pid)
  }

  #members(): number[] {
    if (!HAS_PROC) return [-this.leader]
    this.scan()
    return [...new Set([...membersOfGroup(this.leader), ...this.#survivors()])]
  }

  /** Finds the foreground processes. A background job has /dev/null for its stdin, and a daemon has its own session. */
  #foreground(parents: number[]): number[] {
    const found = new Set(parents)
    for (const parent of found) {
      for (const child of childrenOf(parent)) {
        if (sessionOf(child) === this.leader && stdinOf(child) !== '/dev/null') found.add(child)
      }
    }
    return [...found]
  }
}

/** A negative id stands for a process group. */
function send(signal: NodeJS.Signals, pids: number[]): void {
  for (const pid of pids) unlessGone(() => process.kill(pid, signal))
}

/** Linux reads /proc, since signal 0 would count a zombie, and an orphan stays a zombie where PID 1 does not reap. */
function isRunning(pid: number): boolean {
  return HAS_PROC ? startTimeOf(pid) !== undefined : unlessGone(() => process.kill(pid, 0)) === true
}
