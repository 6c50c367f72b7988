import { formatDuration } from '../common/duration.js'
import type { Budget, Deadlines } from './budget.js'
import type { Events } from './events.js'
import type { Log } from './log.js'
import type { Hook, Member } from './members.js'
import { describeWork, type NamedWork, type Phase, type Report } from './report.js'
import type { Ledger } from './report-builder.js'
import type { Clock } from './stop-plan.js'
import type { Traffic } from './traffic.js'

/** Bounds the time from the last response to the exit. */
const FINISH_POLL = 2
const DRAIN_POLL = 20
/** What a slow step must leave for each step after it, but never more than half of the time left. */
const STEP_RESERVE = 2000

interface StopPlan {
  clock: Clock
  reason: string
  budget: Budget
  deadlines: Deadlines
  drains: boolean
  /** Resolves when start-up is over. Absent if there is none to wait for. */
  startUp: Promise<void> | undefined
  /** The live list: a member that joins during the stop still takes part in what is left of it. */
  members: readonly Member[]
  /** The member behind `life.track`, which any phase may add work to. */
  tracked: Member
  traffic: Traffic
  stopWork(): void
  abortWork(): void
  /** The close phase is about to begin, and takes in any member that is added now. */
  beforeClose(): void
  /** Every close step is over, and the report is still to be made. */
  afterClose(timeLeftMs: number): Promise<void>
  /** `clean` says that nothing was lost and nothing failed. */
  exitCode(clean: boolean): number
  ledger: Ledger
  log: Log
  events: Events
}

/** One run through the six phases. */
export class Stop {
  readonly began: number
  phase: Phase = 'announce'
  readonly #plan: StopPlan
  readonly #clock: Clock
  readonly #durations = { announce: 0, drain: 0, finish: 0, flush: 0, close: 0, exit: 0 }
  #phaseBegan = 0
  #deadline: number
  #refusing = false
  #drainCutShort = false

  constructor(plan: StopPlan) {
    this.#plan = plan
    this.#clock = plan.clock
    this.began = plan.clock.now()
    this.#deadline = plan.deadlines.abort
  }

  elapsed(): number {
    return this.#clock.now() - this.began
  }

  timeLeft(): number {
    return Math.max(0, this.#deadline - this.elapsed())
  }

  timeToExit(): number {
    return this.#plan.deadlines.exit - this.elapsed()
  }

  /** The announce phase runs synchronously. Never rejects. */
  async run(inFlight: number): Promise<Report> {
    const { deadlines, ledger, members } = this.#plan
    this.#announce(inFlight)
    await this.#drain()
    await this.#finish()

    this.#enter('flush', 'sending what trails the work')
    this.#deadline = deadlines.flush
    await Promise.all(members.map((member) => this.#step(member, 'flush')))
    await this.#awaitTracked()

    this.#plan.beforeClose()
    const closing = members.filter((member) => member.awaits('close')).map((member) => member.name)
    this.#enter('close', [...new Set(closing.reverse())].join(', ') || 'nothing to close')
    await this.#stepsInReverse('close', deadlines.close)
    await this.#plan.afterClose(deadlines.close - this.elapsed())

    this.#enter('exit')
    const report = this.#report()
    ledger.announce(report)
    await this.#stepsInReverse('exit', deadlines.exit)
    this.#durations.exit = Math.round(this.elapsed() - this.#phaseBegan)
    return this.#report()
  }

  /** Tells a member that joins late what the others already know. */
  catchUp(member: Member): void {
    this.#tell(member, 'announce')
    if (this.#refusing) this.#tell(member, 'refuse')
  }

  #announce(inFlight: number): void {
    const { reason, budget, members } = this.#plan
    this.#enter('announce', `${reason}, ${inFlight} in flight, ${formatDuration(budget.gracePeriod)} to stop`, {
      reason,
      inFlight,
    })
    // Components hear first: a long poll answers on `stopping`, and its server must already be saying goodbye.
    for (const member of members) this.#tell(member, 'announce')
    this.#plan.stopWork()
  }

  async #drain(): Promise<void> {
    const { budget, drains, traffic } = this.#plan
    if (!drains) return this.#enter('drain', 'not needed')
    const { drainDelay, drainLimit, gracePeriod } = budget
    this.#enter(
      'drain',
      `serving until traffic stops, for ${formatDuration(drainDelay)} to ${formatDuration(drainLimit)}`,
    )
    const isQuiet = () => traffic.isQuiet(this.#clock.now(), gracePeriod / 4, this.began)
    const isOver = () => this.elapsed() >= drainDelay && isQuiet()
    while (this.elapsed() < drainLimit) {
      if (isOver()) {
        // A blocked event loop looks like silence. One turn accepts the waiting connections and the next reads them.
        for (let turn = 0; turn < 3; turn++) await this.#clock.nextTurn()
        if (isOver()) return
      }
      await this.#clock.sleep(Math.min(DRAIN_POLL, Math.max(drainLimit - this.elapsed(), 0)))
    }
    // A short limit leaves no time for a silence to pass, but traffic that ended before the signal is no cause to warn.
    if (!traffic.hasArrived || traffic.isQuiet(this.#clock.now(), gracePeriod / 4, traffic.lastArrival)) return
    this.#drainCutShort = true
    const silence = formatDuration(this.#clock.now() - traffic.lastArrival)
    this.#plan.log.warn(
      `the drain reached its limit only ${silence} after the last request, and later ones are refused. ` +
        'If routing lags this much, raise the grace period.',
    )
  }

  async #finish(): Promise<void> {
    const { budget, deadlines, drains, members, ledger, log, startUp, traffic } = this.#plan
    this.#enter('finish', startUp ? 'waiting for start-up, which ends at life.start()' : 'waiting for work in flight')
    const pending = new Set<NamedWork>()
    const hold = (component: string, work: string, until: Promise<unknown>) => {
      const entry = { component, work, count: 1 }
      pending.add(entry)
      until.then(() => pending.delete(entry))
    }
    const remaining = () => [...pending, ...ledger.workInFlight(members)]
    const refuseIfDue = () => (!drains || this.elapsed() >= budget.drainLimit) && this.#refuse()
    refuseIfDue()

    // A service that has been serving may be one that never calls start(), and then has no start-up to lose.
    let mayBeStarting = startUp !== undefined && traffic.hasArrived
    startUp?.then(() => {
      mayBeStarting = false
    })
    // Start-up may never call start(). If it runs out of work instead, that must be able to end the wait.
    if (startUp && !mayBeStarting && !(await this.#clock.within(this.timeLeft(), startUp, { holdProcess: false }))) {
      hold('start-up', 'life.start() was not called, or did not complete', startUp)
    }

    let aborted = false
    for (;;) {
      refuseIfDue()
      for (const member of members) {
        if (member.awaits('finish')) hold(member.name, 'finish', this.#tell(member, 'finish'))
      }
      // Lets a synchronous goodbye settle, and lets work that follows other work show itself.
      await this.#clock.nextTurn()
      // The time is read first, because some components wait for a thing only until the abort deadline.
      const now = this.elapsed()
      // All must be idle at one instant, with no turn before the servers close: any of them may get a straggler.
      const isBusy = pending.size > 0 || members.some((member) => member.awaits('finish') || ledger.isBusy(member))
      if (!isBusy && !(mayBeStarting && now < deadlines.abort)) break
      if (aborted && now >= deadlines.finish) {
        this.#cut(members, remaining())
        break
      }
      if (!aborted && now >= deadlines.abort) {
        aborted = true
        this.#abort(remaining())
      }
      await this.#clock.sleep(FINISH_POLL)
    }
    if (mayBeStarting) log.warn('the stop waited for life.start() in vain. Call it when start-up is done.')
    this.#refuse()
  }

  #abort(work: NamedWork[]): void {
    this.#plan.ledger.aborted.push(...work)
    this.#plan.log.warn(`time is nearly up, aborting ${describeWork(work)}. End endless work on life.stopping.`, {
      aborted: work,
    })
    for (const member of this.#plan.members) this.#tell(member, 'abort')
    this.#plan.abortWork()
  }

  #refuse(): void {
    if (this.#refusing) return
    this.#refusing = true
    for (const member of this.#plan.members) this.#tell(member, 'refuse')
  }

  #cut(members: readonly Member[], work: NamedWork[]): void {
    this.#plan.ledger.cut.push(...work)
    this.#plan.log.error(`time is up, cutting ${describeWork(work)}`, { cut: work })
    for (const member of members) this.#tell(member, 'cut')
  }

  async #stepsInReverse(hook: Hook, deadline: number): Promise<void> {
    for (;;) {
      const waiting = this.#plan.members.filter((member) => member.awaits(hook))
      const member = waiting.pop()
      if (!member) return
      const left = Math.max(deadline - this.elapsed(), 0)
      this.#deadline = deadline - Math.min(left / 2, waiting.length * STEP_RESERVE)
      await this.#step(member, hook)
      await this.#awaitTracked()
    }
  }

  async #step(member: Member, hook: Hook): Promise<void> {
    if (!member.awaits(hook)) return
    const allowed = this.timeLeft()
    if (await this.#clock.within(allowed, this.#tell(member, hook), { holdProcess: member.holdsProcess })) return
    this.#plan.ledger.timedOut(member, this.phase, allowed)
  }

  /** Work tracked by a flush or close step shares that step's time. */
  async #awaitTracked(): Promise<void> {
    const { tracked } = this.#plan
    while (tracked.isBusy() && this.timeLeft() > 0) await this.#clock.sleep(FINISH_POLL)
    if (!tracked.isBusy()) return
    this.#cut([], tracked.workInFlight())
    tracked.component.cut?.(tracked.context)
  }

  #tell(member: Member, hook: Hook): Promise<void> {
    const { phase } = this
    return member.call(hook).catch((error) => this.#plan.ledger.fail(member.name, phase, error))
  }

  #enter(phase: Phase, message?: string, fields?: object): void {
    const now = this.elapsed()
    this.#durations[this.phase] = Math.round(now - this.#phaseBegan)
    this.#phaseBegan = now
    this.phase = phase
    const elapsed = Math.round(now)
    if (message) this.#plan.log.info(`${phase}: ${message}`, { phase, elapsed, ...fields })
    this.#plan.events.emit('phase', { phase, elapsed })
  }

  #report(): Report {
    const { reason, traffic, ledger, members, exitCode } = this.#plan
    const lag = traffic.lastArrival - this.began
    const lost = ledger.workLost(members)
    const components = ledger.components(members)
    return {
      reason,
      exitCode: exitCode(lost.length + ledger.failed.length === 0),
      duration: Math.round(this.elapsed()),
      phases: { ...this.#durations },
      routingLag: lag >= 0 ? Math.round(lag) : null,
      drainCutShort: this.#drainCutShort,
      components,
      aborted: [...ledger.aborted],
      cut: [...ledger.cut],
      lost,
      failed: [...ledger.failed],
    }
  }
}
