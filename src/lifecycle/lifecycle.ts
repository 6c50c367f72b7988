import { setMaxListeners } from 'node:events'
import { performance } from 'node:perf_hooks'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { crashDeadlines, resolveBudget } from './budget.js'
import type { Component, ComponentContext } from './component.js'
import { formatDuration } from './duration.js'
import { causedBy, invalidOption, LameduckError, refuseUnknownOptions } from './errors.js'
import { Events } from './events.js'
import { Ledger } from './ledger.js'
import { createLog } from './log.js'
import { Member, uniqueName } from './members.js'
import {
  environment,
  exitCodeOf,
  flushAndExit,
  ignoreBrokenOutput,
  inDevelopersTerminal,
  ownProcess,
  type StopSignal,
} from './process.js'
import { ReadinessState } from './readiness.js'
import type { Report } from './report.js'
import { Stop } from './stop.js'
import { attachTimeLeft } from './time-left.js'
import { TrackedWork } from './tracked.js'
import { Traffic } from './traffic.js'
import type { Lifecycle, LifecycleOptions, Work } from './types.js'
import { deferred } from './wait.js'

const OPTIONS = ['gracePeriod', 'drainDelay', 'drainLimit', 'logger', 'signals']
const SLOW_START_UP = 10_000

/**
 * Takes charge of how this process starts and stops.
 *
 * @example
 * const life = createLifecycle()
 * life.onClose('db', () => pool.end())
 * life.add(httpServer(app.listen(3000)))
 * await life.start()
 */
export function createLifecycle(options: LifecycleOptions = {}): Lifecycle {
  refuseUnknownOptions('createLifecycle', options, OPTIONS)
  const ownsProcess = options.signals ?? true
  const budget = resolveBudget(options, environment())
  const log = createLog(options.logger)
  const events = new Events(log)
  const ledger = new Ledger(log, events)
  const readiness = new ReadinessState(log, events)
  const traffic = new Traffic()
  const trackedWork = new TrackedWork()
  const stopping = new AbortController()
  const aborting = new AbortController()
  setMaxListeners(0, stopping.signal, aborting.signal)

  const members: Member[] = []
  const startUp = deferred<void>()
  const outcome = deferred<Report>()
  let hasComponents = false
  let starting: Promise<void> | undefined
  let started = false
  let stop: Stop | undefined
  let stopReason: string | undefined
  let stopped = false
  let startUpAborted = false
  let endedByItself = false

  const timeLeft = () => stop?.timeLeft() ?? Number.POSITIVE_INFINITY
  for (const { signal } of [stopping, aborting]) attachTimeLeft(signal, timeLeft)
  const on: Events['on'] = (name, listener) => events.on(name, listener)
  const stage = () => stop?.phase ?? (started ? 'running' : 'starting')

  function join(component: Component): Member {
    if (stopped) {
      throw new LameduckError(
        'LAMEDUCK_STOPPED',
        `"${component.name}" was added after the stop. Create a new lifecycle.`,
      )
    }
    const name = uniqueName(component.name, members)
    const context: ComponentContext = {
      budget,
      log,
      stopping: stopping.signal,
      aborting: aborting.signal,
      timeLeft,
      reason: () => stopReason,
      readiness: () => readiness.evaluate(),
      requestArrived: () => traffic.arrived(performance.now()),
      countInFlight: () => ledger.countInFlight(members),
      on,
      fail(error) {
        ledger.fail(name, stage(), error)
        beginStop('component-failed')
      },
    }
    const member = new Member(name, component, context)
    component.attach?.(context)
    members.push(member)
    stop?.catchUp(member)
    return member
  }

  function addStep(hook: 'close' | 'exit', name: string, step: () => unknown): void {
    if (typeof step !== 'function') {
      throw invalidOption("A step takes a name and a function, as in life.onClose('db', () => pool.end()).")
    }
    join({ name, [hook]: () => step() })
  }

  async function startComponents(): Promise<void> {
    try {
      for (const member of members) {
        if (!stop) await member.call('start')
      }
      if (stop) return
      started = true
      log.info('ready')
      readiness.set('started', true)
    } catch (error) {
      if (!causedBy(stopping.signal, error)) throw error
    } finally {
      startUp.resolve()
    }
  }

  /** Only a signal can come between `createLifecycle()` and a `start()` that is still to be called. */
  function beginStop(reason: string, { signal, crashed }: { signal?: StopSignal; crashed?: boolean } = {}): void {
    if (!signal && (crashed || !starting)) startUp.resolve()
    if (stop) return
    if (ownsProcess) ignoreBrokenOutput()
    const routed = readiness.everReady && members.some(({ component }) => component.serves)
    const run = new Stop({
      reason,
      budget,
      deadlines: crashed ? crashDeadlines(budget) : budget.deadlines,
      drains: routed && !crashed && !inDevelopersTerminal(),
      startUp: started || !(signal || starting) ? undefined : startUp.promise,
      members,
      tracked,
      traffic,
      stopWork: () => stopping.abort(new DOMException('The service is stopping', 'AbortError')),
      abortWork: () => aborting.abort(new DOMException('The grace period is nearly over', 'AbortError')),
      exitCode(clean) {
        const interruptedScript = !hasComponents && !trackedWork.usedSince(run.began)
        if (signal && (interruptedScript || startUpAborted)) return exitCodeOf(signal)
        return clean ? Number((ownsProcess && process.exitCode) || 0) : 1
      },
      ledger,
      log,
      events,
    })
    stop = run
    stopReason = reason
    // Counted first: work may end synchronously when it hears of the stop.
    const inFlight = ledger.countAtSignal(members)
    readiness.set('stopping', true)
    run.run(inFlight).then((report) => end(report, run))
  }

  async function end(report: Report, run: Stop): Promise<void> {
    stopped = true
    outcome.resolve(report)
    // A script that has ended by itself keeps the exit code that Node gives it.
    endedByItself = report.reason === 'out-of-work' && report.exitCode === 0
    if (!ownsProcess || endedByItself) return
    // Callers of shutdown() get a turn to print their report.
    await nextTurn()
    await flushAndExit(report.exitCode, run.timeToExit())
  }

  const tracked = join(trackedWork)

  if (ownsProcess) {
    ownProcess(
      {
        signalled(signal) {
          // A script's close step may have left a handle open, and with it the process.
          if (stopped && endedByItself) process.exit(exitCodeOf(signal))
          beginStop(signal, { signal })
        },
        crashed(error) {
          // Start-up that obeys `life.stopping` ends in an uncaught abort, which is no crash. Nor is it a clean
          // exit: the abort may have come from a side task, with the rest of start-up still under way.
          if (!starting && causedBy(stopping.signal, error)) {
            startUpAborted = true
            log.info('start-up was aborted by the stop')
            return startUp.resolve()
          }
          ledger.fail('process', stage(), error)
          if (stopped) flushAndExit(1, Math.min(stop?.timeToExit() ?? 0, 1000))
          else beginStop('uncaught-error', { crashed: true })
        },
        ranOutOfWork() {
          startUp.resolve()
          beginStop('out-of-work')
        },
        unfinished() {
          if (stop) return stop.phase === 'exit' ? undefined : `in the ${stop.phase} phase`
          return members.length > 1 ? 'with no stop, so nothing was closed' : undefined
        },
      },
      log,
    )
  }

  const { gracePeriod, source, drainDelay, drainLimit } = budget
  const fields = { gracePeriod, source, drainDelay, drainLimit }
  log.info(`starting: grace period ${formatDuration(gracePeriod)} (${source})`, fields)
  setTimeout(() => {
    if (starting || stop || !hasComponents) return
    log.warn(`not ready after ${formatDuration(SLOW_START_UP)}: call "await life.start()" when start-up is done`)
  }, SLOW_START_UP).unref()

  return {
    budget,
    stopping: stopping.signal,
    aborting: aborting.signal,
    timeLeft,
    get ready() {
      return readiness.status === 'ready'
    },
    add(component) {
      if (typeof component?.name !== 'string' || typeof component === 'function') {
        throw invalidOption(
          'life.add takes a component, such as httpServer(server), or an object with a name and hooks.',
        )
      }
      const member = join(component)
      hasComponents = true
      if (started && !stop) trackedWork.run(`start of ${member.name}`, member.call('start')).catch(member.context.fail)
      return component
    },
    onClose: (name, step) => addStep('close', name, step),
    onExit: (name, step) => addStep('exit', name, step),
    track<Result>(first: string | Work<Result>, second?: Work<Result>) {
      return typeof first === 'string' ? trackedWork.run(first, second as Work<Result>) : trackedWork.run('work', first)
    },
    readyWhen: (name, check, { timeout } = {}) => readiness.addCheck(name, check, timeout),
    setReady: (ready) => readiness.set('switchedOn', ready),
    on,
    start() {
      starting ??= startComponents()
      return starting
    },
    shutdown(reason = 'shutdown') {
      beginStop(reason)
      return outcome.promise
    },
  }
}
