import { setTimeout as sleep } from 'node:timers/promises'
import { describe, expect, test, vi } from 'vitest'
import { PHASES } from '../../src/lifecycle/report.js'
import { installed } from '../support/programs.js'
import { run, runSource } from '../support/service.js'

const program = (body, options = `{ gracePeriod: '4s', drainDelay: '300ms' }`) => `
  import { once } from 'node:events'
  import { createLifecycle } from 'lameduck'
  const life = createLifecycle(${options})
  life.onClose('db', () => console.log('db closed'))
  const stayAlive = () => setInterval(() => {}, 1000)
  ${body}`
const SERVER = `life.add({ name: 'server', serves: true, start: stayAlive }); await life.start()`

describe.concurrent('signals', () => {
  test.for(['SIGTERM', 'SIGINT'])('%s runs the stop, with one JSON line for each phase', async (signal, t) => {
    const service = runSource(t, program(SERVER))
    await service.ready()
    await service.signal(signal)
    expect(await service.exited).toEqual({ code: 0, signal: null })
    const [starting, , ...stop] = service.logs()
    expect(starting).toMatchObject({ gracePeriod: 4000, source: 'gracePeriod' })
    expect(stop.map(({ phase }) => phase)).toEqual(PHASES)
    expect(service.report().reason).toBe(signal)
    const { announce, drain } = service.report().phases
    expect(announce + drain).toBeGreaterThanOrEqual(290)
  })

  test('outside a terminal, a late second SIGINT forces nothing', async (t) => {
    const service = runSource(t, program(`life.track(once(process.stdin, 'data')); ${SERVER}`))
    await service.ready()
    await service.signal('SIGINT')
    await sleep(1100)
    service.child.kill('SIGINT')
    await sleep(50)
    service.child.stdin.write('done\n')
    expect((await service.exited).code).toBe(0)
  })

  test('the start-up line gives the platform default and its source', async (t) => {
    const service = runSource(t, program('await life.start()', ''), { env: { KUBERNETES_SERVICE_HOST: '127.0.0.1' } })
    await service.line(/starting: grace period 30s \(kubernetes default\)/)
    expect((await service.exited).code).toBe(0)
  })

  test('importing changes nothing, and neither does a lifecycle with signals off', async (t) => {
    const service = runSource(
      t,
      `const count = () => process.eventNames().map((name) => String(name) + process.listenerCount(name)).join()
      await new Promise((resolve) => setImmediate(resolve))
      const before = count()
      const life = (await import('lameduck')).createLifecycle({ signals: false, logger: false })
      await life.start()
      const { exitCode } = await life.shutdown()
      console.log(count() === before, exitCode)`,
    )
    await service.exited
    expect(service.lines).toEqual(['true 0'])
  })

  test('a second owner of signals is refused', async (t) => {
    const service = runSource(t, program('createLifecycle()'))
    expect((await service.exited).code).toBe(1)
    expect(service.report().failed[0].message).toMatch(/already has a lifecycle.*signals: false/)
  })

  test('a worker thread is refused, unless it leaves signals alone', async (t) => {
    const inThread = `const { createLifecycle } = require('lameduck'); createLifecycle({ signals: false }); createLifecycle()`
    const options = '{ eval: true, execArgv: [] }'
    const service = runSource(
      t,
      `import { Worker } from 'node:worker_threads'
      new Worker(${JSON.stringify(inThread)}, ${options}).on('error', (error) => console.log(error.code))`,
    )
    await service.line('LAMEDUCK_WORKER_THREAD')
    await service.exited
    expect(service.logs().filter(({ msg }) => msg.startsWith('starting'))).toHaveLength(1)
  })

  test('shutdown() hands over its report and then exits', async (t) => {
    const service = runSource(t, program(`${SERVER}; console.log((await life.shutdown('asked')).reason)`))
    expect((await service.exited).code).toBe(0)
    expect(service.lines).toContain('asked')
  })

  test('a log pipe whose reader has gone does not disturb the stop', async (t) => {
    const service = runSource(t, program(SERVER))
    await service.ready()
    service.child.stderr.destroy()
    service.child.kill('SIGTERM')
    expect((await service.exited).code).toBe(0)
    expect(service.lines).toContain('db closed')
  })
})

describe.concurrent('in a terminal', () => {
  const CTRL_C = '\x03'
  function inTerminal(t, source, env) {
    const command = 'exec "$NODE" --input-type=module --eval "$SOURCE"'
    return run(t, 'script', ['-qefc', command, '/dev/null'], {
      env: { NODE: process.execPath, SOURCE: source, SHELL: '/bin/sh', ...env },
    })
  }
  const linux = test.skipIf(process.platform !== 'linux' || !installed('script', 'apt-get install bsdutils'))

  linux('the log is text, and there is no drain, even if systemd started the terminal', async (t) => {
    const terminal = inTerminal(t, program(SERVER), { INVOCATION_ID: 'desktop' })
    await terminal.line('lameduck: ready')
    terminal.child.stdin.write(CTRL_C)
    expect((await terminal.exited).code).toBe(0)
    expect(terminal.lines).toContain('lameduck: drain: not needed')
  })

  linux('SIGTERM drains all the same', async (t) => {
    const terminal = inTerminal(t, program(`${SERVER}; process.kill(process.pid, 'SIGTERM')`))
    expect(await terminal.line(/drain:/)).toMatch(/serving until traffic stops/)
  })

  linux('a container with a terminal still drains', async (t) => {
    const terminal = inTerminal(t, program(SERVER), { KUBERNETES_SERVICE_HOST: '127.0.0.1' })
    await terminal.line('lameduck: ready')
    terminal.child.stdin.write(CTRL_C)
    expect(await terminal.line(/drain:/)).toMatch(/serving until traffic stops/)
  })

  linux('a second Ctrl+C forces the exit, but only more than a second after the first', async (t) => {
    const source = program(`life.track(cue()); ${SERVER}`, `{ gracePeriod: '1m' }`)
    const terminal = inTerminal(
      t,
      `const cue = () => once(process.stdin, 'data').then(() => new Promise(() => console.log('alive'))); ${source}`,
    )
    await terminal.line('lameduck: ready')
    terminal.child.stdin.write(CTRL_C)
    await terminal.line(/announce/)
    terminal.child.stdin.write(CTRL_C)
    await vi.waitFor(() => {
      terminal.child.stdin.write('still there?\n')
      expect(terminal.lines).toContain('alive')
    }, 10_000)
    await sleep(1100)
    terminal.child.stdin.write(CTRL_C)
    expect((await terminal.exited).code).toBe(130)
    expect(terminal.lines.join('\n')).toMatch(/second Ctrl\+C/)
  })
})

describe.concurrent('uncaught errors', () => {
  test.for([
    ['a throw', `setImmediate(() => { throw new Error('boom') })`],
    ['a rejection', `Promise.reject(new Error('boom'))`],
  ])('%s is logged, skips the drain, closes and exits 1', async ([, fault], t) => {
    const service = runSource(t, program(`${SERVER}; ${fault}`))
    expect((await service.exited).code).toBe(1)
    expect(service.logs().find(({ err }) => err).err.stack).toMatch(/^Error: boom\n +at/)
    expect(service.logs().map(({ msg }) => msg)).toContain('drain: not needed')
    expect(service.report()).toMatchObject({ reason: 'uncaught-error', failed: [{ component: 'process' }] })
    expect(service.lines).toContain('db closed')
  })

  test('the stop is short, whatever the grace period', async (t) => {
    const body = `${SERVER}; life.stopping.onabort = () => console.log('left', life.timeLeft()); throw null`
    const service = runSource(t, program(body, `{ gracePeriod: '10m' }`))
    expect(Number((await service.line(/^left/)).split(' ')[1])).toBeLessThan(5000)
    expect((await service.exited).code).toBe(1)
  })

  test('one during start-up closes what was opened', async (t) => {
    const service = runSource(t, program(`stayAlive(); await Promise.reject(new Error('no config'))`))
    expect((await service.exited).code).toBe(1)
    expect(service.report()).toMatchObject({ cut: [], failed: [{ phase: 'starting', message: 'no config' }] })
    expect(service.lines).toContain('db closed')
  })

  test.for([
    ['before', (handler, source) => `${handler}; ${source}`],
    ['after', (handler, source) => `${source}; ${handler}`],
  ])('an app that handles them itself carries on, if its handler came %s the lifecycle', async ([, place], t) => {
    const handler = `process.on('uncaughtException', (error) => setImmediate(console.log, 'survived ' + error.message))`
    const service = runSource(t, `${place(handler, program(SERVER))}; Promise.reject(new Error('boom'))`)
    await service.line('survived boom')
    await service.signal()
    expect((await service.exited).code).toBe(0)
    expect(service.report()).toMatchObject({ reason: 'SIGTERM', failed: [] })
  })

  test.for([
    ['exits only if it is alone', `if (process.listenerCount('uncaughtException') === 1) process.exit(1)`, 1],
    ['exits with a code of its own, twice', 'process.exit(7); process.exit(8)', 7],
  ])('a reporter that %s sends its report, and then resources close', async ([, ending, code], t) => {
    const reporter = `process.on('uncaughtException', () => setTimeout(() => { console.log('sent'); ${ending} }, 50))`
    const service = runSource(t, program(`${reporter}; ${SERVER}; throw new Error('boom')`))
    expect((await service.exited).code).toBe(code)
    expect(service.lines.filter((line) => !line.startsWith('{'))).toEqual(['sent', 'db closed'])
    expect(service.report()).toMatchObject({ reason: 'uncaught-error', failed: [{ message: 'boom' }] })
  })

  test('one during the drain lets the stop go on, and fails it', async (t) => {
    const service = runSource(t, program(`life.stopping.onabort = () => { throw new Error('boom') }; ${SERVER}`))
    await service.ready()
    await service.signal()
    expect((await service.exited).code).toBe(1)
    expect(service.report()).toMatchObject({ reason: 'SIGTERM', failed: [{ message: 'boom' }] })
    const { announce, drain } = service.report().phases
    expect(announce + drain).toBeGreaterThanOrEqual(290)
  })
})

describe.concurrent('start-up', () => {
  test('a signal lets it finish, starts no worker, and closes what it opens later', async (t) => {
    const service = runSource(
      t,
      program(`console.log('connecting'); await once(process.stdin, 'data')
        life.onClose('cache', () => console.log('cache closed'))
        life.add({ name: 'worker', start: () => console.log('worker started') })
        await life.start()
        console.log('ready:', life.ready)`),
    )
    await service.line('connecting')
    await service.signal()
    await service.phase('finish')
    service.child.stdin.write('connected\n')
    expect((await service.exited).code).toBe(0)
    const output = service.lines.filter((line) => !line.startsWith('{'))
    expect(output).toEqual(['connecting', 'ready: false', 'cache closed', 'db closed'])
  })

  test.for([
    ['a service', `life.add({ name: 'server' }); await waiting`, 143],
    ["a component's start", `life.add({ name: 'server', start: () => waiting })`, 0],
    ['a script, though its work was tracked', 'await life.track(waiting)', 143],
  ])('one that obeys the signal has not failed: %s', async ([, body, code], t) => {
    const waits = `const waiting = once(process.stdin, 'data', { signal: life.stopping }); console.log('up')`
    const service = runSource(t, program(`${waits}; ${body}; await life.start()`))
    await service.line('up')
    await service.signal()
    t.expect((await service.exited).code).toBe(code)
    t.expect(service.report()).toMatchObject({ failed: [], cut: [] })
    t.expect(service.lines).toContain('db closed')
  })

  test('one that never ends is named, and the process exits before SIGKILL', async (t) => {
    const service = runSource(t, program(`life.add({ name: 'a' }); stayAlive(); console.log('up')`))
    await service.line('up')
    await service.signal('SIGTERM', { killAfter: 4000 })
    expect((await service.exited).code).toBe(1)
    expect(service.report().cut).toMatchObject([{ component: 'start-up', work: expect.stringMatching(/life.start/) }])
    expect(service.lines).toContain('db closed')
  })
})

describe.concurrent('scripts', () => {
  test.for([
    ['await life.start()', 0],
    ['', 0],
    ['await life.start(); process.exitCode = 3', 3],
    ['await life.start(); await new Promise(() => {})', 13],
    [`life.onClose('bad', () => Promise.reject(new Error('boom')))`, 1],
  ])('`%s` runs out of work, closes and exits %d', async ([body, code], t) => {
    const service = runSource(t, program(body))
    expect((await service.exited).code).toBe(code)
    expect(service.report().reason).toBe('out-of-work')
    expect(service.lines.filter((line) => line === 'db closed')).toHaveLength(1)
  })

  test.for([
    ['SIGTERM', 143],
    ['SIGINT', 130],
  ])('one that %s interrupts does not count as done', async ([signal, code], t) => {
    const service = runSource(t, program(`await life.track(() => {}); await life.start(); stayAlive()`))
    await service.ready()
    await service.signal(signal)
    expect((await service.exited).code).toBe(code)
    expect(service.lines).toContain('db closed')
  })

  test('nor does one that never called start()', async (t) => {
    const service = runSource(t, program(`stayAlive(); console.log('up')`, `{ gracePeriod: '1s' }`))
    await service.line('up')
    await service.signal()
    expect((await service.exited).code).toBe(143)
  })

  test('one whose tracked work completes does', async (t) => {
    const service = runSource(t, program(`life.track(once(process.stdin, 'data')); await life.start()`))
    await service.ready()
    await service.signal()
    service.child.stdin.write('done\n')
    expect((await service.exited).code).toBe(0)
    expect(service.report().components.tracked.inFlightAtSignal).toBe(1)
  })
})
