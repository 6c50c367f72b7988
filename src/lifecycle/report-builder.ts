import { formatDuration } from '../common/duration.js'
import { messageOf } from '../common/errors.js'
import type { Events } from './events.js'
import type { Log } from './log.js'
import type { Member } from './members.js'
import { describeWork, type Failure, type NamedWork, type Report } from './report.js'

/** A broken process can throw on every turn, or from the very logging of its last error. */
const MAX_FAILURES = 100

/**
 * Collects the facts for the report, and logs and emits each failure as it happens. The stop reads components' counts
 * through this class, so that a hook that throws becomes a failure in the report.
 */
export class ReportBuilder {
  readonly aborted: NamedWork[] = []
  readonly cut: NamedWork[] = []
  readonly failed: Failure[] = []
  readonly #log: Log
  readonly #events: Events
  #inFlightAtSignal: Record<string, number> = {}
  readonly #unreadable = new Set<Member>()

  constructor(log: Log, events: Events) {
    this.#log = log
    this.#events = events
  }

  fail(component: string, phase: Failure['phase'], err: unknown, fields?: { uncaught: true }): void {
    this.#record({ component, phase, message: messageOf(err), timedOut: false }, { ...fields, err })
  }

  /** Records a step that outlasted its time. The message also names the work that the component still has. */
  timedOut(member: Member, phase: Failure['phase'], allowedMs: number): void {
    const busyWith = this.workInFlight([member]).map(({ work }) => work)
    const detail = busyWith.length > 0 ? `: ${busyWith.slice(0, 10).join(', ')}` : ''
    const message = `not done after ${formatDuration(allowedMs)}${detail}`
    this.#record({ component: member.name, phase, message, timedOut: true })
  }

  isBusy(member: Member): boolean {
    return this.#read(member, () => member.isBusy()) ?? false
  }

  workInFlight(members: readonly Member[]): NamedWork[] {
    return members.flatMap((member) => this.#read(member, () => member.workInFlight()) ?? [])
  }

  /** Lists the work that was cut and the work that components report as lost. Work in both lists appears once. */
  workLost(members: readonly Member[]): NamedWork[] {
    const uncut = members.flatMap((member) => {
      const aborted = this.aborted.filter(({ component }) => component === member.name)
      return this.#read(member, () => member.workLost(aborted)) ?? []
    })
    const lost = new Map<string, NamedWork>()
    for (const entry of [...this.cut, ...uncut]) {
      const key = JSON.stringify([entry.component, entry.work])
      if (entry.count > (lost.get(key)?.count ?? 0)) lost.set(key, entry)
    }
    return [...lost.values()]
  }

  countInFlight(members: readonly Member[]): Record<string, number> {
    const counted = members.filter(({ component }) => component.inFlight)
    return Object.fromEntries(counted.map((member) => [member.name, this.#read(member, () => member.count()) ?? 0]))
  }

  /** Records each component's work in flight as the stop begins, and returns the total. */
  countAtSignal(members: readonly Member[]): number {
    this.#inFlightAtSignal = this.countInFlight(members)
    return Object.values(this.#inFlightAtSignal).reduce((sum, count) => sum + count, 0)
  }

  components(members: readonly Member[]): Report['components'] {
    const entries = members
      .filter(({ component }) => component.inFlight ?? component.stats)
      .map((member) => {
        const stats = this.#read(member, () => member.component.stats?.())
        return [member.name, { inFlightAtSignal: this.#inFlightAtSignal[member.name] ?? 0, ...stats }]
      })
    return Object.fromEntries(entries)
  }

  /** Logs and emits the report. The log line carries all of it, because an exiting process is rarely scraped. */
  publish(report: Report): void {
    const { exitCode, duration, routingLag, lost, failed } = report
    const parts = [
      `exit: code ${exitCode} after ${formatDuration(duration)}`,
      routingLag !== null && `last request ${formatDuration(routingLag)} after the signal`,
      lost.length > 0 && `lost ${describeWork(lost)}`,
      failed.length > 0 && `failed ${[...new Set(failed.map(({ component }) => component))].join(', ')}`,
    ]
    const fields = { phase: 'exit', elapsed: duration, report }
    this.#log[exitCode === 0 ? 'info' : 'error'](parts.filter(Boolean).join('; '), fields)
    this.#events.emit('report', report)
  }

  #record(failure: Failure, fields?: object): void {
    const { component, phase, message } = failure
    if (this.failed.length >= MAX_FAILURES) return
    this.failed.push(failure)
    this.#log.error(`${component} failed (${phase}): ${message}`, { component, during: phase, ...fields })
    this.#events.emit('failure', failure)
  }

  /** Calls one of a component's counting hooks. If that throws, the component fails once and is not asked again. */
  #read<Value>(member: Member, read: () => Value): Value | undefined {
    if (this.#unreadable.has(member)) return undefined
    try {
      return read()
    } catch (error) {
      this.#unreadable.add(member)
      this.fail(member.name, 'finish', error)
      return undefined
    }
  }
}
