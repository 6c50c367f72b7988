import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { describe, expect, test } from 'vitest'
import { deferred } from '../common/wait.js'
import { createLifecycle } from './lifecycle.js'
import { PHASES } from './report.js'

const create = (options) => createLifecycle({ signals: false, logger: false, gracePeriod: '5s', ...options })
const never = () => new Promise(() => {})
const boom = () => {
  throw new Error('boom')
}
const phaseOf = (life, name) => new Promise((resolve) => life.on('phase', ({ phase }) => phase === name && resolve()))
function recorder(name, calls, extra) {
  const hooks = ['attach', 'start', 'announce', 'finish', 'refuse', 'cut', 'flush', 'close', 'exit']
  return { name, ...Object.fromEntries(hooks.map((hook) => [hook, () => calls.push(`${name}.${hook}`)])), ...extra }
}
function contextOf(life, extra) {
  let context
  life.add({ name: 'probe', attach: (given) => (context = given), ...extra })
  return context
}

describe('the stop', () => {
  test('calls every hook once, phase by phase, and closes in reverse', async () => {
    const calls = []
    const life = create({ drainDelay: 0 })
    life.add(recorder('a', calls, { serves: true }))
    life.onClose('db', () => calls.push('db.close'))
    life.add(recorder('b', calls))
    await life.start()
    await life.shutdown()
    expect(calls.join(' ')).toBe(
      'a.attach b.attach a.start b.start a.announce b.announce a.finish b.finish a.refuse b.refuse ' +
        'a.flush b.flush b.close db.close a.close b.exit a.exit',
    )
  })

  test('gives every caller the one report, and emits each phase', async () => {
    const life = create()
    const phases = []
    life.on('phase', ({ phase }) => phases.push(phase))
    life.on('phase', boom)
    life.on('report', boom)
    const removed = []
    life.on('phase', (event) => removed.push(event))()
    await life.start()
    const [first, second] = await Promise.all([life.shutdown('deploy'), life.shutdown('other')])
    expect(second).toBe(first)
    expect(first).toMatchObject({ reason: 'deploy', exitCode: 0, routingLag: null, cut: [], failed: [] })
    expect(Object.keys(first.phases)).toEqual(PHASES)
    expect(phases).toEqual(PHASES)
    expect(removed).toEqual([])
  })

  test('turns readiness off before anything hears of it, and counts work before it can react', async () => {
    const life = create()
    const work = new Set(['a', 'a2'])
    life.add({ name: 'jobs', inFlight: () => work, stats: () => ({ done: 7 }) })
    let readyWhenTold
    life.stopping.addEventListener('abort', () => {
      readyWhenTold = life.ready
      work.clear()
    })
    await life.start()
    const report = await life.shutdown()
    expect(readyWhenTold).toBe(false)
    expect(report.components.jobs).toEqual({ inFlightAtSignal: 2, done: 7 })
  })

  test('waits until all components are idle at the same instant', async () => {
    const life = create()
    const [first, second] = [new Set(), new Set(['job'])]
    life.add({ name: 'first', inFlight: () => first })
    life.add({ name: 'second', inFlight: () => second })
    let busyAtClose
    life.onClose('db', () => (busyAtClose = first.size))
    await life.start()
    const stopped = life.shutdown()
    await sleep(20)
    first.add('straggler')
    second.clear()
    await sleep(20)
    first.clear()
    await stopped
    expect(busyAtClose).toBe(0)
  })

  test('tells work to abort before it cuts, and names both', async () => {
    const life = create({ gracePeriod: '1s' })
    const calls = []
    life.add(recorder('deaf', calls, { inFlight: () => ['job', 'job'] }))
    life.track('polite', once(life.aborting, 'abort'))
    await life.start()
    const report = await life.shutdown()
    expect(report.aborted.map(({ work }) => work)).toEqual(['polite', 'job'])
    expect(report).toMatchObject({ exitCode: 1, cut: [{ component: 'deaf', work: 'job', count: 2 }] })
    expect(calls.slice(-4)).toEqual(['deaf.cut', 'deaf.flush', 'deaf.close', 'deaf.exit'])
  })

  test('keeps the two signals apart, and tells the time left', async () => {
    const life = create()
    await life.start()
    expect(life.timeLeft()).toBe(Number.POSITIVE_INFINITY)
    let abortedAtClose
    life.onClose('db', () => (abortedAtClose = life.aborting.aborted))
    const stopped = life.shutdown()
    expect([life.stopping.aborted, life.aborting.aborted]).toEqual([true, false])
    expect(life.timeLeft()).toBeGreaterThan(0)
    expect(life.timeLeft()).toBeLessThanOrEqual(life.budget.deadlines.abort)
    await stopped
    expect([abortedAtClose, life.aborting.aborted]).toEqual([false, false])
  })

  test.for(['announce', 'finish', 'refuse', 'inFlight', 'flush', 'close', 'exit', 'stats'])(
    'goes on when %s throws',
    async (hook) => {
      const life = create()
      const calls = []
      const failures = []
      life.on('failure', (failure) => failures.push(failure))
      life.add(recorder('sound', calls))
      life.add({ name: 'faulty', [hook]: boom })
      await life.start()
      const report = await life.shutdown()
      expect(report).toMatchObject({ exitCode: 1, failed: [{ component: 'faulty', message: 'boom', timedOut: false }] })
      expect(failures).toEqual(report.failed)
      expect(calls).toContain('sound.exit')
    },
  )

  test.concurrent.for(['finish', 'flush', 'close', 'exit'])('goes on when %s hangs', async (hook) => {
    const life = create({ gracePeriod: '2s' })
    const calls = []
    life.add(recorder('sound', calls))
    life.add({ name: 'hung', [hook]: never })
    await life.start()
    const report = await life.shutdown()
    expect([...report.cut, ...report.failed].map(({ component }) => component)).toEqual(['hung'])
    expect(calls.slice(-2)).toEqual(['sound.close', 'sound.exit'])
  })

  test('holds for work that is tracked in any phase', async () => {
    const life = create()
    const calls = []
    const later = (name) => void life.track(sleep(20).then(() => calls.push(name)))
    life.onClose('db', () => calls.push('db'))
    life.add({ name: 'a', finish: () => later('finish'), flush: () => later('flush'), close: () => later('close') })
    await life.start()
    await life.shutdown()
    expect(calls).toEqual(['finish', 'flush', 'close', 'db'])
  })

  test('closes, but does not start, what is added meanwhile, and refuses what is added after', async () => {
    const life = create()
    const calls = []
    const gate = deferred()
    life.track(gate.promise)
    await life.start()
    const stopped = life.shutdown()
    await phaseOf(life, 'finish')
    life.add(recorder('late', calls))
    gate.resolve()
    await stopped
    expect(calls.filter((call) => call !== 'late.refuse').join(' ')).toBe(
      'late.attach late.announce late.finish late.flush late.close late.exit',
    )
    expect(() => life.onClose('db', () => {})).toThrow(/"db" was added after the stop/)
  })
})

describe('the drain', () => {
  test('follows the traffic past the delay, and reports the routing lag', async () => {
    const life = create({ drainDelay: 50 })
    const context = contextOf(life, { serves: true })
    await life.start()
    context.requestArrived()
    const stopped = life.shutdown()
    for (let i = 0; i < 30; i++) await sleep(10).then(context.requestArrived)
    const report = await stopped
    expect(report.routingLag).toBeGreaterThanOrEqual(290)
    expect(report.phases.drain).toBeGreaterThan(report.routingLag)
    expect(report.drainCutShort).toBe(false)
  })

  test('ends at the limit, where servers are told to refuse', async () => {
    const life = create({ drainDelay: 0, drainLimit: 200 })
    const refused = deferred()
    const context = contextOf(life, { serves: true, refuse: refused.resolve })
    life.track(refused.promise)
    await life.start()
    context.requestArrived()
    const traffic = setInterval(context.requestArrived, 5)
    const report = await life.shutdown().finally(() => clearInterval(traffic))
    expect(report.phases.drain).toBeGreaterThanOrEqual(190)
    expect(report).toMatchObject({ aborted: [], drainCutShort: true })
  })

  test.for([
    ['has no server', false, true],
    ['was never ready', true, false],
  ])('is skipped in a process that %s', async ([, serves, ready]) => {
    const messages = []
    const note = (_, message) => messages.push(message)
    const life = create({ logger: { info: note, warn: note, error: note } })
    life.add({ name: 'a', serves })
    life.setReady(ready)
    await life.start()
    await life.shutdown()
    expect(messages).toContain('drain: not needed')
  })
})

describe('start-up', () => {
  test('a component that cannot start rejects start(), and what was opened can still close', async () => {
    const life = create()
    const calls = []
    life.onClose('db', () => calls.push('db'))
    life.add({ name: 'a', start: boom })
    life.add(recorder('b', calls))
    await expect(life.start()).rejects.toThrow('boom')
    expect(life.ready).toBe(false)
    await life.shutdown()
    expect(calls).toContain('db')
    expect(calls).not.toContain('b.start')
  })

  test('a component that is added later starts at once, and stops the service if it cannot', async () => {
    const life = create()
    await life.start()
    life.add({ name: 'late', start: boom })
    await once(life.stopping, 'abort')
    expect(await life.shutdown()).toMatchObject({
      reason: 'component-failed',
      exitCode: 1,
      failed: [{ component: 'late', phase: 'running' }],
    })
  })

  test('a component that is added later is not closed while it is still starting', async () => {
    const life = create()
    const calls = []
    await life.start()
    life.add({
      name: 'late',
      start: () => sleep(30).then(() => calls.push('started')),
      close: () => calls.push('closed'),
    })
    await life.shutdown()
    expect(calls).toEqual(['started', 'closed'])
  })

  test('components of one name stay apart in the report', async () => {
    const life = create()
    for (const count of [1, 2]) life.add({ name: 'queue', stats: () => ({ count }) })
    expect((await life.shutdown()).components).toMatchObject({ queue: { count: 1 }, 'queue #2': { count: 2 } })
  })

  test('mistakes are refused with the right usage', () => {
    expect(() => create({ gracePeriodMs: 5 })).toThrow(/no option "gracePeriodMs". Its options are gracePeriod/)
    expect(() => create().add(() => {})).toThrow(/httpServer\(server\)/)
    expect(() => create().onClose(() => {})).toThrow(/a name and a function/)
    expect(() => create().readyWhen('db', () => {}, { timeout: '5' })).toThrow(/timeout of "db" is '5'/)
  })
})

describe('readiness', () => {
  test('follows start-up, the switch and the stop', async () => {
    const life = create()
    const { readiness } = contextOf(life)
    const changes = []
    life.on('ready', (ready) => changes.push(ready))
    const seen = []
    const steps = [() => {}, life.start, () => life.setReady(false), () => life.setReady(true), life.shutdown]
    for (const step of [...steps, () => life.setReady(true)]) {
      await step()
      seen.push((await readiness()).status)
    }
    expect(seen).toEqual(['starting', 'ready', 'switched-off', 'ready', 'stopping', 'stopping'])
    expect(changes).toEqual([true, false, true, false])
  })

  test('names the checks that throw, return false or hang, and recovers', async () => {
    const life = create()
    const { readiness } = contextOf(life)
    let sound = false
    let hungSignal
    function hangs(signal) {
      hungSignal ??= signal
      return sound || never()
    }
    life.readyWhen('passes', () => {})
    life.readyWhen('throws', () => sound || boom())
    life.readyWhen('false', async () => sound)
    life.readyWhen('hangs', hangs, { timeout: 20 })
    await life.start()
    expect(await readiness()).toEqual({ status: 'failing', checks: ['throws', 'false', 'hangs'] })
    expect(hungSignal.aborted).toBe(true)
    sound = true
    expect(await readiness()).toEqual({ status: 'ready' })
  })

  test('overlapping probes share a check, and a stop overtakes it', async () => {
    const life = create()
    const { readiness } = contextOf(life)
    const answer = deferred()
    let runs = 0
    life.readyWhen('db', () => ++runs && answer.promise)
    await life.start()
    const probes = Promise.all([readiness(), readiness()])
    await life.shutdown()
    answer.resolve(true)
    expect(await probes).toEqual([{ status: 'stopping' }, { status: 'stopping' }])
    expect(runs).toBe(1)
  })
})

test('track settles as its work does', async () => {
  const life = create()
  expect(await life.track(Promise.resolve(1))).toBe(1)
  expect(await life.track('named', () => 2)).toBe(2)
  await expect(life.track(boom)).rejects.toThrow('boom')
  expect((await life.shutdown()).exitCode).toBe(0)
})
