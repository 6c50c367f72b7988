import { formatDuration } from '../common/duration.js'
import type { Member, MemberHook } from './members.js'
import { describeWork, type NamedWork, type Phase, type Report } from './report.js'
import type { StopClock, StopPlan } from './stop-plan.js'

/** This interval bounds the time from the last response to the exit. */
const FINISH_POLL_MS = 2
const DRAIN_POLL_MS = 20
/** A slow step must leave this much for each later step, but keeps at least half of the time that is left. */
const STEP_RESERVE_MS = 2000
/**
 * A blocked event loop looks like silence, so the drain lets the loop turn before it ends. The first turn may only
 * complete the loop's current pass. The second accepts the waiting connections, and the third reads their requests.
 */
const TURNS_TO_READ_WAITING_REQUESTS = 3

/** Runs the six phases of one stop: announce, drain, finish, flush, close and exit. */
export class StopSequence {
  readonly began: number
  phase: Phase = 'announce'
  readonly #plan: StopPlan
  readonly #clock: StopClock
  readonly #durations = { announce: 0, drain: 0, finish: 0, flush: 0, close: 0, exit: 0 }
  #phaseBegan = 0
  /** The deadline that `timeLeft` counts down to, in milliseconds from the beginning of the stop. */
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

  /** Runs the stop, and never rejects. The announce phase is over before this method returns its promise. */
  async run(inFlight: number): Promise<Report> {
    const { deadlines, reportBuilder, members } = this.#plan
    this.#announce(inFlight)
    await this.#drain()
    await this.#finish()

    this.#enter('flush', 'sending the last acknowledgements and messages')
    this.#deadline = deadlines.flush
    await Promise.all(members.map((member) => this.#runStep(member, 'flush')))
    await this.#awaitTracked()

    this.#plan.beforeClose()
    const closing = members.filter((member) => member.hasUncalled('close')).map((member) => member.name)
    this.#enter('close', [...new Set(closing.reverse())].join(', ') || 'nothing to close')
    await this.#runStepsInReverse('close', deadlines.close)
    await this.#plan.afterClose(deadlines.close - this.elapsed())

    this.#enter('exit')
    const report = this.#report()
    reportBuilder.publish(report)
    await this.#runStepsInReverse('exit', deadlines.exit)
    this.#durations.exit = Math.round(this.elapsed() - this.#phaseBegan)
    return this.#report()
  }

  /** Calls the hooks that a member has missed by joining during the stop. */
  catchUp(member: Member): void {
    this.#callHook(member, 'announce')
    if (this.#refusing) this.#callHook(member, 'refuse')
  }

  #announce(inFlight: number): void {
    const { reason, budget, members } = this.#plan
    this.#enter('announce', `${reason}, ${inFlight} in flight, ${formatDuration(budget.gracePeriod)} to stop`, {
      reason,
      inFlight,
    })
    // Components are told first: a long poll answers on `stopping`, and that answer must already close its connection.
    for (const member of members) this.#callHook(member, 'announce')
    this.#plan.stopWork()
  }

  /** Keeps serving until `drainDelay` has passed and traffic is quiet, or until `drainLimit`. */
  async #drain(): Promise<void> {
    const { budget, shouldDrain, traffic } = this.#plan
    if (!shouldDrain) return this.#enter('drain', 'not needed')
    const { drainDelay, drainLimit, gracePeriod } = budget
    this.#enter(
      'drain',
      `serving until traffic stops, for ${formatDuration(drainDelay)} to ${formatDuration(drainLimit)}`,
    )
    const maxQuietMs = gracePeriod / 4
    const isQuiet = () => traffic.isQuiet(this.#clock.now(), maxQuietMs, this.began)
    const isOver = () => this.elapsed() >= drainDelay && isQuiet()
    while (this.elapsed() < drainLimit) {
      if (isOver()) {
        for (let turn = 0; turn < TURNS_TO_READ_WAITING_REQUESTS; turn++) await this.#clock.nextTurn()
        if (isOver()) return
      }
      await this.#clock.sleep(Math.min(DRAIN_POLL_MS, Math.max(drainLimit - this.elapsed(), 0)))
    }
    // A short limit leaves no time for a silence to pass, but traffic that ended before the signal is no cause to warn.
    if (!traffic.hasArrived || traffic.isQuiet(this.#clock.now(), maxQuietMs, traffic.lastArrival)) return
    this.#drainCutShort = true
    const silence = formatDuration(this.#clock.now() - traffic.lastArrival)
    this.#plan.log.warn(
      `the drain reached its limit only ${silence} after the last request, and later ones are refused. ` +
        'If routing lags this much, raise the grace period.',
    )
  }

  /** Waits for start-up and for the work in flight. Work that takes too long is told to abort, and is then cut. */
  async #finish(): Promise<void> {
    const { budget, deadlines, shouldDrain, members, reportBuilder, log, startUp, traffic } = this.#plan
    this.#enter('finish', startUp ? 'waiting for start-up, which ends at life.start()' : 'waiting for work in flight')
    const pending = new Set<NamedWork>()
    const hold = (component: string, work: string, until: Promise<unknown>) => {
      const entry = { component, work, count: 1 }
      pending.add(entry)
      until.then(() => pending.delete(entry))
    }
    const remaining = () => [...pending, ...reportBuilder.workInFlight(members)]
    const refuseIfDue = () => (!shouldDrain || this.elapsed() >= budget.drainLimit) && this.#refuse()
    refuseIfDue()

    // A service that has served requests may never call start(), and then has no start-up to lose.
    let mayBeStarting = startUp !== undefined && traffic.hasArrived
    startUp?.then(() => {
      mayBeStarting = false
    })
    // The app may never call start(). This timer lets the event loop run empty, which also ends start-up.
    if (startUp && !mayBeStarting && !(await this.#clock.within(this.timeLeft(), startUp, { holdProcess: false }))) {
      hold('start-up', 'life.start() was not called, or did not complete', startUp)
    }

    let aborted = false
    for (;;) {
      refuseIfDue()
      for (const member of members) {
        if (member.hasUncalled('finish')) hold(member.name, 'finish', this.#callHook(member, 'finish'))
      }
      // This turn lets a synchronous `finish` hook settle, and lets work begin that follows on other work.
      await this.#clock.nextTurn()
      // The time is read first, because some components wait for a thing only until the abort deadline.
      const now = this.elapsed()
      // All members must be idle at one instant, with no turn before the servers close, since a late request may come.
      const isBusy =
        pending.size > 0 || members.some((member) => member.hasUncalled('finish') || reportBuilder.isBusy(member))
      if (!isBusy && !(mayBeStarting && now < deadlines.abort)) break
      if (aborted && now >= deadlines.finish) {
        this.#cut(members, remaining())
        break
      }
      if (!aborted && now >= deadlines.abort) {
        aborted = true
        this.#abort(remaining())
      }
      await this.#clock.sleep(FINISH_POLL_MS)
    }
    if (mayBeStarting) log.warn('the stop waited for life.start() in vain. Call it when start-up is done.')
    this.#refuse()
  }

  #abort(work: NamedWork[]): void {
    this.#plan.reportBuilder.aborted.push(...work)
    this.#plan.log.warn(`time is nearly up, aborting ${describeWork(work)}. End endless work on life.stopping.`, {
      aborted: work,
    })
    for (const member of this.#plan.members) this.#callHook(member, 'abort')
    this.#plan.abortWork()
  }

  #refuse(): void {
    if (this.#refusing) return
    this.#refusing = true
    for (const member of this.#plan.members) this.#callHook(member, 'refuse')
  }

  #cut(members: readonly Member[], work: NamedWork[]): void {
    this.#plan.reportBuilder.cut.push(...work)
    this.#plan.log.error(`time is up, cutting ${describeWork(work)}`, { cut: work })
    for (const member of members) this.#callHook(member, 'cut')
  }

  /** Runs one hook of each member, one at a time and the last added first. A step may add further members. */
  async #runStepsInReverse(hook: MemberHook, deadline: number): Promise<void> {
    for (;;) {
      const waiting = this.#plan.members.filter((member) => member.hasUncalled(hook))
      const member = waiting.pop()
      if (!member) return
      const left = Math.max(deadline - this.elapsed(), 0)
      this.#deadline = deadline - Math.min(left / 2, waiting.length * STEP_RESERVE_MS)
      await this.#runStep(member, hook)
      await this.#awaitTracked()
    }
  }

  async #runStep(member: Member, hook: MemberHook): Promise<void> {
    if (!member.hasUncalled(hook)) return
    const allowedMs = this.timeLeft()
    if (await this.#clock.within(allowedMs, this.#callHook(member, hook), { holdProcess: member.holdsProcess })) return
    this.#plan.reportBuilder.timedOut(member, this.phase, allowedMs)
  }

  /** Work tracked by a flush or close step shares that step's time. */
  async #awaitTracked(): Promise<void> {
    const { tracked } = this.#plan
    while (tracked.isBusy() && this.timeLeft() > 0) await this.#clock.sleep(FINISH_POLL_MS)
    if (!tracked.isBusy()) return
    this.#cut([], tracked.workInFlight())
    tracked.component.cut?.(tracked.context)
  }

  /** Calls a hook, and records its error as a failure. The promise never rejects. */
  #callHook(member: Member, hook: MemberHook): Promise<void> {
    const { phase } = this
    return member.call(hook).catch((error) => this.#plan.reportBuilder.fail(member.name, phase, error))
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
    const { reason, traffic, reportBuilder, members, exitCode } = this.#plan
    const lag = traffic.lastArrival - this.began
    const lost = reportBuilder.workLost(members)
    const components = reportBuilder.components(members)
    return {
      reason,
      exitCode: exitCode(lost.length + reportBuilder.failed.length === 0),
      duration: Math.round(this.elapsed()),
      phases: { ...this.#durations },
      routingLag: lag >= 0 ? Math.round(lag) : null,
      drainCutShort: this.#drainCutShort,
      components,
      aborted: [...reportBuilder.aborted],
      cut: [...reportBuilder.cut],
      lost,
      failed: [...reportBuilder.failed],
    }
  }
}
