import { childrenOf, startTimeOf, unlessGone } from './proc.js'

const living = new Set<ProcessTree>()

function killLiving(): void {
  for (const tree of living) tree.kill()
}

/**
 * The leader of a process group and everything that it starts. It is killed at the latest when this process exits.
 *
 * A descendant may leave the group. Linux's /proc shows those, but only while their parents live, so `survey` has
 * to be called before anything that may end a parent.
 */
export class ProcessTree {
  readonly #leader: number
  /** Start times by process id. They tell a descendant from a stranger that was later given its id. */
  readonly #descendants = new Map<number, string>()

  constructor(leader: number) {
    this.#leader = leader
    if (living.size === 0) process.on('exit', killLiving)
    living.add(this)
  }

  survey(): void {
    const parents = new Set([this.#leader, ...this.#survivors()])
    for (const parent of parents) {
      for (const child of childrenOf(parent)) {
        const started = startTimeOf(child)
        if (started === undefined) continue
        this.#descendants.set(child, started)
        parents.add(child)
      }
    }
  }

  /** Lets it run on: nothing kills it from now on. */
  release(): void {
    if (living.delete(this) && living.size === 0) process.off('exit', killLiving)
  }

  /** Acts once, since the leader's id may be reused afterwards. */
  kill(): void {
    if (!living.has(this)) return
    this.release()
    this.survey()
    for (const pid of [this.#leader, ...this.#survivors()]) {
      unlessGone(() => process.kill(-pid, 'SIGKILL'))
      if (pid !== this.#leader) unlessGone(() => process.kill(pid, 'SIGKILL'))
    }
  }

  #survivors(): number[] {
    return [...this.#descendants].filter(([pid, started]) => startTimeOf(pid) === started).map(([pid]) => pid)
  }
}
