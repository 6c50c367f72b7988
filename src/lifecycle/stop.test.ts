import { describe, expect, test } from 'vitest'
import { lifecycleOf } from './lifecycle.js'
import { ManagedService } from './service.js'

/** A clock that jumps to its next timer whenever nothing else is ready to run. */
function virtualClock() {
  let now = 0
  let timers = []
  let isTicking = false
  function advance() {
    const [timer, ...later] = timers.sort((a, b) => a.at - b.at)
    timers = later
    now = Math.max(now, timer?.at ?? 0)
    timer?.fire()
    isTicking = timers.length > 0
    if (isTicking) setImmediate(advance)
  }
  function after(ms, fire) {
    const timer = { at: now + Math.max(ms, 0), fire }
    timers.push(timer)
    if (!isTicking) setImmediate(advance)
    isTicking = true
    return () => {
      timers = timers.filter((other) => other !== timer)
    }
  }
  const clock = {
    now: () => now,
    block: (ms) => (now += ms),
    sleep: (ms) => new Promise((resolve) => after(ms, resolve)),
    nextTurn: () => clock.sleep(0),
    within: (ms, work) =>
      new Promise((resolve) => {
        const cancel = after(ms, () => resolve(false))
        Promise.resolve(work)
          .then(() => resolve(true))
          .finally(cancel)
      }),
  }
  return clock
}

async function create(options, setUp) {
  const clock = virtualClock()
  const life = lifecycleOf(new ManagedService({ signals: false, logger: false, gracePeriod: '30s', ...options }, clock))
  setUp(life, clock)
  await life.start()
  return life
}

const never = () => new Promise(() => {})

describe('the close phase', () => {
  test('keeps time for the slow steps behind one that hangs', async () => {
    const closed = []
    const life = await create({}, (life, clock) => {
      for (const name of ['db', 'cache']) life.onClose(name, () => clock.sleep(1500).then(() => closed.push(name)))
      life.onClose('hung', never)
    })
    const report = await life.shutdown()
    expect(closed).toEqual(['cache', 'db'])
    expect(report.failed).toMatchObject([{ component: 'hung', timedOut: true }])
    expect(report.duration).toBeLessThanOrEqual(life.budget.deadlines.close)
  })

  test('still gives a slow step half of the time, however many follow it', async () => {
    const life = await create({}, (life, clock) => {
      for (let step = 0; step < 50; step++) life.onClose('quick', () => {})
      life.onClose('slow', () => clock.sleep(13_000))
    })
    expect((await life.shutdown()).failed).toEqual([])
  })
})

describe('the drain', () => {
  test('does not take a blocked event loop for silence', async () => {
    const life = await create({ drainDelay: 0 }, (life, clock) => {
      async function route({ requestArrived }) {
        while (clock.now() < 8000) {
          requestArrived()
          await clock.sleep(10)
          if (clock.now() !== 1000) continue
          // The requests that queued up meanwhile are read only after the timers that are overdue.
          await clock.sleep(20).then(() => clock.block(2000))
          await clock.nextTurn()
        }
      }
      life.add({ name: 'server', serves: true, start: (context) => void route(context) })
    })
    const report = await life.shutdown()
    expect(report.routingLag).toBeGreaterThan(7900)
    expect(report.phases.drain).toBeGreaterThan(8000)
  })

  test('waits for a request at its usual time, counting the silence from the signal', async () => {
    let clock
    let context
    const life = await create({ gracePeriod: '10s' }, (life, given) => {
      clock = given
      life.add({ name: 'server', serves: true, attach: (given) => (context = given) })
    })
    for (const gap of [3000, 3000, 1400]) {
      context.requestArrived()
      clock.block(gap)
    }
    expect((await life.shutdown()).phases.drain).toBe(2500)
  })
})

describe('what is lost', () => {
  const untilAborted = (life) => () => (life.aborting.aborted ? [] : ['job'])

  test.for([
    ['work that obeys the abort', {}, [{ component: 'worker', work: 'job', count: 1 }]],
    ['work that its component hands back', { lost: () => [] }, []],
    ['what a component says', { lost: () => ['reply', 'reply'] }, [{ component: 'worker', work: 'reply', count: 2 }]],
  ])('decides the exit code: %s', async ([, hooks, lost]) => {
    const life = await create({ gracePeriod: '2s' }, (life) =>
      life.add({ name: 'worker', inFlight: untilAborted(life), ...hooks }),
    )
    expect(await life.shutdown()).toMatchObject({ cut: [], lost, exitCode: Math.min(lost.length, 1) })
  })

  test('lists work once that was aborted and then cut', async () => {
    const life = await create({ gracePeriod: '2s' }, (life) => life.add({ name: 'worker', inFlight: () => ['job'] }))
    expect((await life.shutdown()).lost).toEqual([{ component: 'worker', work: 'job', count: 1 }])
  })

  test.for([
    ['completes, in an app that never reads life.aborting', () => {}, 0],
    ['may have swallowed the abort', (life) => life.aborting, 1],
  ])('includes tracked work only if it did not run its course: it %s', async ([, use, exitCode]) => {
    const life = await create({ gracePeriod: '2s' }, use)
    life.track('mail', new Promise((resolve) => life.add({ name: 'witness', abort: resolve })))
    expect(await life.shutdown()).toMatchObject({ aborted: [{ work: 'mail' }], cut: [], exitCode })
  })
})
