import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises'
import { deferred, within } from '../../common/wait.js'
import { CannotRun } from '../errors.js'
import { howItEnded, passes } from '../outcomes.js'
import type { DrillPlan } from '../plan.js'
import { imageOf, replicaProgramOf } from '../target.js'
import type { DrillClock, Exit, ProbeFacts, ReplicaFacts, Step } from '../timeline.js'
import { CommandInstance } from './command-instance.js'
import { ImageInstance } from './image-instance.js'
import type { Instance } from './instance.js'
import { probePortOf } from './ports.js'
import { isListening, type ProbePaths, probe } from './probes.js'
import { awaitReady } from './start-up.js'

const PROBE_INTERVAL_MS = 100
const FAILURE_THRESHOLD = 3

export interface ReplicaContext {
  readonly plan: DrillPlan
  readonly clock: DrillClock
  /** Aborts when the drill is over. */
  readonly signal: AbortSignal
  /** Aborts when the user will not wait for the last replicas' grace period. */
  readonly skipGrace: AbortSignal | undefined
  onStep(step: Step, replica: ReplicaFacts): void
  note(text: string): void
  /** Ends the drill with no verdict. */
  fail(error: unknown): void
}

/** One running copy of the service, and the record of its life. A worker has port 0. */
export class DrillReplica {
  readonly facts: ReplicaFacts
  readonly #context: ReplicaContext
  readonly #instance: Instance
  readonly #ended: Promise<void>
  #isGone = false
  #discarded = false

  constructor(identity: Pick<ReplicaFacts, 'id' | 'port' | 'replaces'>, context: ReplicaContext) {
    this.facts = { ...identity, at: {}, readyPath: null, livePath: null, probes: [], processes: [], output: '' }
    this.#context = context
    this.#instance = startInstance(context.plan, identity.port)
    this.#ended = this.#watch().catch(context.fail)
    this.record('started')
  }

  record(step: Step, at = this.#context.clock()): void {
    this.facts.at[step] = at
    this.#context.onStep(step, this.facts)
  }

  /** Resolves to the replica's probe paths. Passing them to the next replica as `known` saves the search. */
  async untilReady(known: ProbePaths | undefined): Promise<ProbePaths> {
    const { plan, signal, note } = this.#context
    const { facts } = this
    const onSlow = (problem: string) => note(`Still waiting. Replica ${facts.id} ${problem}`)
    await this.#instance.started
    const startUp =
      facts.port > 0
        ? await awaitReady(plan, facts.port, known, signal, onSlow)
        : { paths: { ready: null, live: null } }
    if ('problem' in startUp) throw this.#cannotRun(startUp.problem, await this.#instance.output())
    this.#instance.scan()
    facts.readyPath = startUp.paths.ready
    facts.livePath = startUp.paths.live
    this.record('ready')
    return startUp.paths
  }

  /** Polls both probes until the replica exits. Resolves once a health checker would call the replica unready. */
  watchProbes(): Promise<void> {
    const { facts } = this
    const unready = deferred<void>()
    const watchReadiness = async () => {
      for (let failures = 0; facts.exit === undefined || failures < FAILURE_THRESHOLD; await this.#pause()) {
        const ready = facts.readyPath
          ? await this.#probe('ready', facts.readyPath)
          : await isListening(this.#context.plan, facts.port)
        failures = ready ? 0 : failures + 1
        if (failures === FAILURE_THRESHOLD) unready.resolve()
      }
    }
    const watchLiveness = async () => {
      for (; facts.livePath && facts.exit === undefined; await this.#pause()) await this.#probe('live', facts.livePath)
    }
    Promise.all([watchReadiness(), watchLiveness()]).catch(this.#context.fail).finally(unready.resolve)
    return unready.promise
  }

  /** Signals the top process at once, and sends SIGKILL after `grace`. Resolves once the replica is gone. */
  async stop(grace: number): Promise<void> {
    // A replica that has just crashed must be reported as a crash, and not as having obeyed the signal.
    if (this.#isGone) return this.#ended
    this.facts.processes = this.#instance.snapshot()
    this.record('signalled')
    await this.#instance.signal()
    // After a stall, the timer fires before the event for an exit that came in time, so one more turn is allowed.
    if (!(await within(grace, this.#instance.gone))) await nextTurn()
    if (!this.#isGone && !this.#discarded) {
      this.record('killed')
      this.#instance.kill()
    }
    await this.#ended
  }

  /** Sends SIGKILL with no stop signal before it. Resolves once the replica is gone. */
  crash(): Promise<void> {
    if (!this.#isGone) {
      this.#instance.kill()
      this.record('crashed')
    }
    return this.#ended
  }

  /** Stops the replica at the end of the drill, with its signal and its grace period. This stop is not judged. */
  discard(): Promise<void> {
    this.#discarded = true
    this.#instance.discard({ skipGrace: this.#context.skipGrace, signalled: this.facts.at.signalled !== undefined })
    return this.#ended
  }

  #pause(): Promise<void> {
    return sleep(PROBE_INTERVAL_MS, undefined, { signal: this.#context.signal })
  }

  async #probe(kind: ProbeFacts['probe'], path: string): Promise<boolean> {
    const { plan, clock } = this.#context
    const sentAt = clock()
    const running = !this.#isGone
    const { ending, status, statusName } = await probe(plan, probePortOf(plan.probePort, this.facts.port), path)
    if (running) this.facts.probes.push({ probe: kind, sentAt, endedAt: clock(), ending, status, statusName })
    return passes({ ending, status })
  }

  async #watch(): Promise<void> {
    await this.#instance.gone
    this.#isGone = true
    const goneAt = this.#context.clock()
    const isUnexpected = !this.#discarded && (this.facts.at.signalled ?? this.facts.at.crashed) === undefined
    const exit = await this.#instance.exited.catch(async (error) => {
      await this.#instance.closed
      throw error
    })
    if (!this.#discarded) {
      this.facts.exit = exit
      this.record('exited', goneAt)
    }
    await this.#instance.closed
    this.facts.output = await this.#instance.output()
    if (isUnexpected) throw this.#cannotRun(this.#describeEarlyExit(exit), this.facts.output)
  }

  #describeEarlyExit(exit: Exit): string {
    const how = howItEnded(exit)
    const isImage = imageOf(this.#context.plan.target) !== undefined
    if (!isImage && /EADDRINUSE|address already in use/i.test(this.facts.output)) {
      return (
        `${how}, because a port was in use. Replicas run side by side, so none can have a fixed port. ` +
        'Make it listen on the port in PORT, or put {port} in its arguments. With --image it can keep its port.'
      )
    }
    if (this.facts.port === 0) return `${how} by itself. A worker must stay in the foreground and wait for work.`
    const when = this.facts.at.ready === undefined ? 'before it was ready' : 'before it was told to stop'
    if (isImage) return `${how} ${when}. If it lacks a setting, give that with --env or --env-file.`
    return (
      `${how} ${when}. The command must stay in the foreground and serve HTTP on the port in PORT. ` +
      `Try it alone, with PORT=${this.facts.port}.`
    )
  }

  #cannotRun(problem: string, output: string): CannotRun {
    return new CannotRun(`Replica ${this.facts.id} ${problem}`, output)
  }
}

function startInstance(plan: DrillPlan, port: number): Instance {
  const program = replicaProgramOf(plan.target)
  if (!program) throw new Error('A live drill has no replicas')
  return program.kind === 'image' ? new ImageInstance(program, plan, port) : new CommandInstance(program, plan, port)
}
