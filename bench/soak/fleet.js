import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mapConcurrently } from '../support/schedule.js'

const STARTING_AT_ONCE = 2
const GRACE_PERIOD = 10_000

/** The service's processes. A new one counts as serving once HAProxy routes to it. */
export class Fleet {
  /** Every replica so far. It holds its `slot` from `began` until `ended`, when it is gone and HAProxy knows it. */
  history = []
  #serving = []
  #free
  #script
  #proxy
  #env
  #fail

  /** `fail` gets the error when a replica exits unasked. */
  constructor(script, proxy, env, fail) {
    this.#script = script
    this.#proxy = proxy
    this.#free = [...proxy.slots]
    this.#env = { NODE_ENV: 'production', LAMEDUCK_GRACE_PERIOD: `${GRACE_PERIOD}ms`, ...env }
    this.#fail = fail
    process.once('exit', this.#killAll)
  }

  async grow(count) {
    await Promise.all(Array.from({ length: count }, () => this.#add()))
  }

  /** Signals the oldest replica, and resolves once it is gone. */
  retire(signal) {
    const replica = this.#serving.shift()
    Object.assign(replica, { signal, signalled: performance.now() })
    replica.child.kill(signal)
    const deadline = setTimeout(() => replica.child.kill('SIGKILL'), GRACE_PERIOD)
    replica.gone = replica.closed.then(async () => {
      clearTimeout(deadline)
      await this.#proxy.until(replica.slot, 'DOWN')
      replica.ended = performance.now()
      this.#free.push(replica.slot)
    })
    replica.gone.catch(this.#fail)
    return replica.gone
  }

  /** Replaces the oldest replica once for each signal. Starts and stops overlap, and all are over when this resolves. */
  async replace(signals) {
    await mapConcurrently(signals, STARTING_AT_ONCE, async (signal) => {
      await this.#add()
      this.retire(signal)
    })
    await Promise.all(this.#leaving())
  }

  /** Lets the last replicas finish what they hold. */
  async retireAll() {
    while (this.#serving.length > 0) this.retire('SIGTERM')
    await Promise.all(this.#leaving())
  }

  /** How many of the lines that the replicas have written so far match. */
  countLines(pattern) {
    return this.history.flatMap(({ output }) => output.split('\n')).filter((line) => pattern.test(line)).length
  }

  async stop() {
    process.off('exit', this.#killAll)
    this.#killAll()
    await Promise.all(this.history.map(({ closed }) => closed))
  }

  async #add() {
    while (this.#free.length === 0) await Promise.race(this.#leaving())
    const slot = this.#free.shift()
    const env = { ...this.#env, PORT: String(slot) }
    const child = spawn(process.execPath, [this.#script], { env, stdio: ['ignore', 'pipe', 'pipe'] })
    const replica = { slot, child, began: performance.now(), ended: Infinity, output: '' }
    for (const stream of [child.stdout, child.stderr]) {
      stream.on('data', (chunk) => (replica.output += chunk))
    }
    replica.closed = once(child, 'close').then(([code, signal]) => {
      replica.exit = code ?? signal
      if (!replica.signal) this.#fail(new Error(`A replica exited unasked (${replica.exit}):\n${replica.output}`))
    }, this.#fail)
    this.history.push(replica)
    await this.#proxy.until(slot, 'UP')
    this.#serving.push(replica)
  }

  #leaving() {
    return this.history.filter(({ gone, ended }) => gone && ended === Infinity).map(({ gone }) => gone)
  }

  #killAll = () => {
    for (const replica of this.history) {
      replica.signal ??= 'SIGKILL'
      replica.child.kill('SIGKILL')
    }
  }
}
