import { formatDuration } from '../lifecycle/duration.js'
import { within } from '../lifecycle/wait.js'
import { Container, type Exit } from './container.js'
import { podEnvironment } from './environment.js'
import { CannotRun } from './errors.js'
import type { Plan } from './plan.js'
import { awaitReadiness } from './readiness.js'
import type { Clock, ReplicaFacts, Step } from './timeline.js'

export interface ReplicaContext {
  readonly plan: Plan
  readonly clock: Clock
  onStep(step: Step, replica: ReplicaFacts): void
  /** Ends the drill with no verdict. */
  fail(error: unknown): void
}

/** One running copy of the service, and the record of its life. */
export class Replica {
  readonly facts: ReplicaFacts
  readonly #context: ReplicaContext
  readonly #container: Container
  readonly #ended: Promise<void>
  #discarded = false

  constructor(id: number, port: number, context: ReplicaContext) {
    const { command, cwd, env } = context.plan
    const [program, ...args] = command
    this.facts = { id, port, at: {}, output: '' }
    this.#context = context
    this.#container = new Container({
      program,
      args: args.map((arg) => arg.replaceAll('{port}', String(port))),
      cwd,
      env: { ...podEnvironment(process.env), ...env, PORT: String(port) },
    })
    this.#ended = this.#watch().catch(context.fail)
    this.record('started')
  }

  record(step: Step): void {
    this.facts.at[step] = this.#context.clock()
    this.#context.onStep(step, this.facts)
  }

  async untilReady(signal: AbortSignal): Promise<void> {
    const { startTimeout } = this.#context.plan
    const readiness = await awaitReadiness(this.facts.port, startTimeout, signal)
    if (!readiness.ready) {
      throw this.#cannotRun(`was not ready after ${formatDuration(startTimeout)}: ${readiness.problem}`)
    }
    this.#container.survey()
    this.facts.readyPath = readiness.path
    this.record('ready')
  }

  /** SIGTERM, then SIGKILL when the grace period ends. Resolves once it is gone. */
  async stop(): Promise<void> {
    // One that has just crashed must be reported as that, not as a replica that obeyed the signal.
    if (this.facts.exit !== undefined) return this.#ended
    this.#container.terminate()
    this.record('signalled')
    if (!(await within(this.#context.plan.grace, this.#container.exited))) {
      this.#container.kill()
      this.record('killed')
    }
    await this.#ended
  }

  /** Kills it off the record, because the drill is over. */
  discard(): Promise<void> {
    this.#discarded = true
    this.#container.kill()
    return this.#ended
  }

  async #watch(): Promise<void> {
    const exit = await this.#container.exited
    const unasked = !this.#discarded && this.facts.at.signalled === undefined
    if (!this.#discarded) {
      this.facts.exit = exit
      this.record('exited')
    }
    await this.#container.closed
    this.facts.output = this.#container.output
    if (unasked) throw this.#exitedEarly(exit)
  }

  #exitedEarly(exit: Exit): CannotRun {
    const how = typeof exit === 'number' ? `exited with code ${exit}` : `was ended by ${exit}`
    if (/EADDRINUSE|address already in use/i.test(this.#container.output)) {
      return this.#cannotRun(
        `${how}, because a port was in use. Replicas run side by side, so none can have a fixed port. ` +
          'Make it listen on the port in PORT, or put {port} in its arguments.',
      )
    }
    const when = this.facts.at.ready === undefined ? 'before it was ready' : 'before it was told to stop'
    return this.#cannotRun(
      `${how} ${when}. The command must stay in the foreground and serve HTTP on the port in PORT. ` +
        `Try it alone, with PORT=${this.facts.port}.`,
    )
  }

  #cannotRun(problem: string): CannotRun {
    return new CannotRun(`Replica ${this.facts.id} ${problem}`, this.#container.output)
  }
}
