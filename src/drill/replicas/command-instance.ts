import { type DrillPlan, graceAfterSignal } from '../plan.js'
import type { CommandTarget } from '../target.js'
import type { Exit, ProcessFacts } from '../timeline.js'
import { containerEnvironment } from './environment.js'
import type { Instance } from './instance.js'
import { asPid1 } from './pid1.js'
import { probePortVariables } from './ports.js'
import { childrenOf, socketsListeningOn, unlessGone } from './proc.js'
import { localProcesses, ProcessSnapshot } from './snapshot.js'
import { Subprocess } from './subprocess.js'

/** A replica that is a command on this machine. */
export class CommandInstance implements Instance {
  readonly started = Promise.resolve()
  readonly gone: Promise<unknown>
  readonly exited: Promise<Exit>
  readonly closed: Promise<void>
  readonly #plan: DrillPlan
  readonly #port: number
  readonly #pid1: boolean
  readonly #subprocess: Subprocess
  #listeners = new Set<string>()
  #snapshot: ProcessSnapshot | undefined

  constructor({ command, pid1 }: CommandTarget, plan: DrillPlan, port: number) {
    const words = command.map((word) => word.replaceAll('{port}', String(port)))
    const [program = '', ...args] = pid1 ? asPid1(words) : words
    const ports = { ...probePortVariables(plan.probePort, port), PORT: String(port) }
    this.#plan = plan
    this.#port = port
    this.#pid1 = pid1
    this.#subprocess = new Subprocess({
      program,
      args,
      cwd: plan.cwd,
      env: { ...containerEnvironment(plan.platform, process.env), ...plan.env, ...ports },
      policy: { signal: plan.stopSignal, grace: graceAfterSignal(plan), reach: pid1 ? 'pid1' : 'top' },
      onExit: (exit) => (pid1 ? this.#snapshot?.inferSurvivors(exit) : this.#snapshot?.noteSurvivors()),
    })
    this.exited = this.#subprocess.exited
    this.gone = this.exited.catch(() => {})
    this.closed = this.#subprocess.closed
  }

  async output(): Promise<string> {
    return this.#subprocess.output
  }

  scan(): void {
    this.#subprocess.scan()
    if (this.#port > 0 && this.#plan.kills === 0) this.#listeners = socketsListeningOn(this.#port)
  }

  snapshot(): ProcessFacts[] {
    const top = this.#top()
    if (top === undefined) return []
    const { stopSignal } = this.#plan
    this.#subprocess.scan()
    this.#snapshot = new ProcessSnapshot(localProcesses(top, this.#listeners, stopSignal), stopSignal)
    return this.#snapshot.facts
  }

  async signal(): Promise<void> {
    const top = this.#top()
    if (top !== undefined) unlessGone(() => process.kill(top, this.#plan.stopSignal))
  }

  kill(): void {
    this.#snapshot?.noteSurvivors()
    this.#snapshot = undefined
    this.#subprocess.kill()
  }

  discard(options: Parameters<Instance['discard']>[0]): void {
    void this.#subprocess.stop(options)
  }

  #top(): number | undefined {
    const { pid } = this.#subprocess
    return pid !== undefined && this.#pid1 ? childrenOf(pid)[0] : pid
  }
}
