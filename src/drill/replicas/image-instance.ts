import { randomBytes } from 'node:crypto'
import { rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { deferred, within } from '../../common/wait.js'
import { type DrillPlan, graceAfterSignal } from '../plan.js'
import type { ImageTarget } from '../target.js'
import type { Exit, ProcessFacts } from '../timeline.js'
import { callEngine } from './engine.js'
import { createCallOf } from './image-arguments.js'
import type { Instance } from './instance.js'
import { listedProcesses } from './listed-processes.js'
import { isInContainer, socketsListeningOn, startTimeOf, unlessGone } from './proc.js'
import { localProcesses, type ProcessNode, ProcessSnapshot } from './snapshot.js'
import { registerCleanUp } from './watchdog.js'

const EXIT_POLL_MS = 10
const LIST_INTERVAL_MS = 1000
const LOG_LINES = 200
/** The watchdog gives a command two minutes, and the container's removal must fit in that time too. */
const MAX_WATCHDOG_GRACE_S = 90
/** The script's arguments are the engine, the container, the grace period in seconds, and the env file. */
const CLEAN_UP_SCRIPT = 'rm -f "$3"; "$0" stop -t "$2" "$1"; "$0" rm --force --volumes "$1"'

/**
 * A replica that is a container of Docker or Podman. A call to the engine takes 100 ms or more, which would blur the
 * race between the signal and the router. So where the container's PID 1 is a process of this machine, the drill
 * signals and watches that process directly.
 */
export class ImageInstance implements Instance {
  readonly started: Promise<unknown>
  readonly gone: Promise<unknown>
  readonly exited: Promise<Exit>
  readonly closed: Promise<void>
  readonly #image: ImageTarget
  readonly #plan: DrillPlan
  readonly #name = `lameduck-drill-${randomBytes(8).toString('hex')}`
  readonly #gone = deferred<void>()
  #isGone = false
  #discarded = false
  #top: { pid: number; started: string } | undefined
  #listed: ProcessNode | undefined
  #listeners = new Set<string>()
  #snapshot: ProcessSnapshot | undefined
  #lastOutput: string | undefined

  constructor(image: ImageTarget, plan: DrillPlan, port: number) {
    this.#image = image
    this.#plan = plan
    const envFile = join(tmpdir(), `${this.#name}.env`)
    const seconds = Math.min(Math.ceil(graceAfterSignal(plan) / 1000), MAX_WATCHDOG_GRACE_S)
    const registration = registerCleanUp({
      kind: 'command',
      command: ['/bin/sh', '-c', CLEAN_UP_SCRIPT, image.engine, this.#name, String(seconds), envFile],
    })
    const starting = this.#start(port, envFile)
    this.started = starting.catch(() => {})
    this.gone = this.#gone.promise
    this.exited = starting.then((runs) => (runs ? this.#wait() : 'SIGKILL')).finally(() => this.#noteGone())
    const remove = async () => {
      this.#lastOutput = await this.output()
      // If the removal fails, the watchdog tries again when the drill ends.
      if (await this.#attempt('rm', '--force', '--volumes', this.#name)) registration.cancel()
    }
    this.closed = this.exited.then(remove, remove)
  }

  async output(): Promise<string> {
    const logs =
      this.#lastOutput === undefined && (await this.#attempt('logs', '--tail', String(LOG_LINES), this.#name))
    return this.#lastOutput ?? (logs ? logs.output : '')
  }

  scan(): void {
    const pid = this.#localPid()
    if (pid && this.#image.port > 0 && this.#plan.kills === 0)
      this.#listeners = socketsListeningOn(this.#image.port, pid)
  }

  snapshot(): ProcessFacts[] {
    const { stopSignal } = this.#plan
    const top = this.#top ? localProcesses(this.#top.pid, this.#listeners, stopSignal) : this.#listed
    this.#snapshot = new ProcessSnapshot(top, stopSignal)
    return this.#snapshot.facts
  }

  signal(): Promise<void> {
    return this.#send(this.#plan.stopSignal)
  }

  kill(): void {
    this.#snapshot?.noteSurvivors()
    this.#snapshot = undefined
    void this.#send('SIGKILL')
  }

  async discard({ skipGrace, signalled }: Parameters<Instance['discard']>[0]): Promise<void> {
    if (this.#discarded) return
    this.#discarded = true
    await this.started
    if (!signalled) await this.signal()
    const deadline = performance.now() + graceAfterSignal(this.#plan)
    while (!this.#isGone && !skipGrace?.aborted && performance.now() < deadline) await sleep(EXIT_POLL_MS)
    this.kill()
  }

  /** Resolves to false if the replica was discarded before its container could start. */
  async #start(port: number, envFile: string): Promise<boolean> {
    const { engine } = this.#image
    const createCall = createCallOf(this.#image, this.#plan, { name: this.#name, port, envFile })
    try {
      await writeFile(envFile, createCall.envFile, { mode: 0o600, flag: 'wx' })
      await callEngine(engine, createCall.args, { env: createCall.env })
    } finally {
      await rm(envFile, { force: true })
    }
    if (this.#discarded) return false
    await callEngine(engine, ['start', this.#name])
    const { stdout } = await callEngine(engine, ['container', 'inspect', this.#name])
    const [{ Id, State }] = JSON.parse(stdout) as [{ Id: string; State: { Pid: number } }]
    const started = startTimeOf(State.Pid)
    // If the engine runs in a virtual machine, the same process id belongs to an unrelated process on this machine.
    if (started && isInContainer(State.Pid, Id)) this.#top = { pid: State.Pid, started }
    else if (this.#plan.kills === 0) void this.#keepListing()
    return true
  }

  /** Lists the container's processes ahead of time, since asking the engine at the signal would delay the signal. */
  async #keepListing(): Promise<void> {
    while (!this.#snapshot && !this.#isGone && !this.#discarded) {
      this.#listed = await listedProcesses(this.#image.engine, this.#name).catch(() => this.#listed)
      await within(LIST_INTERVAL_MS, this.gone)
    }
  }

  async #wait(): Promise<Exit> {
    const { stdout } = await callEngine(this.#image.engine, ['wait', this.#name], { unbounded: true })
    const exit = Number(stdout)
    this.#snapshot?.inferSurvivors(exit)
    return exit
  }

  async #send(signal: NodeJS.Signals): Promise<void> {
    if (this.#isGone) return
    const pid = this.#localPid()
    if (this.#top) void this.#untilGone()
    // Docker's processes belong to root, so only its daemon may signal them.
    if (pid && unlessGone(() => process.kill(pid, signal))) return
    await this.#attempt('kill', '--signal', signal, this.#name)
  }

  async #untilGone(): Promise<void> {
    while (this.#localPid() && !this.#isGone) await sleep(EXIT_POLL_MS)
    this.#noteGone()
  }

  #noteGone(): void {
    this.#isGone = true
    this.#gone.resolve()
  }

  #localPid(): number | undefined {
    return this.#top && startTimeOf(this.#top.pid) === this.#top.started ? this.#top.pid : undefined
  }

  /** Makes a call that may fail because the container has ended or never began. Resolves to undefined if it fails. */
  #attempt(...args: string[]) {
    return callEngine(this.#image.engine, args).catch(() => undefined)
  }
}
