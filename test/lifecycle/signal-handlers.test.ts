import { describe, expect, test } from 'vitest'
import { runSource } from '../support/service.js'

/** `before` runs ahead of `createLifecycle()`. A request is in flight at the signal, and stdin's first line answers it. */
async function stopWith(t, handlers, { before = '', gracePeriod = '20s', signal = 'SIGTERM', options = '', env } = {}) {
  const source = `
    import { once } from 'node:events'
    import { createServer } from 'node:http'
    import { exit } from 'node:process'
    import { setTimeout as sleep } from 'node:timers/promises'
    import { createLifecycle, httpServer } from 'lameduck'
    const step = (name) => console.log('step', name)
    const leak = () => setInterval(() => {}, 1000)
    const server = createServer(async (request, response) => {
      console.log('holding')
      await once(process.stdin, 'data')
      process.stdin.destroy()
      step('answer')
      response.end('whole')
    })
    ${before}
    const life = createLifecycle({ gracePeriod: '${gracePeriod}', drainDelay: 0, drainLimit: 0, ${options} })
    const pool = leak()
    life.onClose('db', () => { clearInterval(pool); step('db') })
    life.add(httpServer(server))
    await once(server.listen(0, '127.0.0.1'), 'listening')
    ${handlers}
    await life.start()
    console.log('port ' + server.address().port)`
  const service = runSource(t, source, { env })
  const response = fetch(`http://127.0.0.1:${(await service.line(/^port /)).slice(5)}/`)
  await service.line('holding')
  await service.signal(signal)
  await service.phase('finish')
  service.child.stdin.write('answer\n')
  expect(await (await response).text()).toBe('whole')
  const { code } = await service.exited
  const steps = service.lines.filter((line) => line.startsWith('step ')).map((line) => line.slice(5))
  const logs = service.logs()
  const warnings = logs
    .slice(logs.findIndex(({ phase }) => phase === 'finish'))
    .flatMap(({ level, msg }) => (level === 'info' ? [] : msg))
  return { code, steps, warnings, report: service.report() }
}

const clean = (...steps) => ({ code: 0, steps: ['answer', ...steps], warnings: [] })

describe.concurrent("an app's own signal handler runs after the last request", () => {
  test.for([
    ['closes the server and exits', `() => server.close((error) => { step(error ?? 'own'); process.exit(0) })`],
    ["waits for the server's close event", `async () => { await once(server.close(), 'close'); step('own') }`],
    ['exits with 128 plus the signal', `() => { step('own'); process.exit(143) }`],
    ['leaves that code in process.exitCode', `async () => { step('own'); process.exitCode = 143 }`],
    ['exits through a named import', `() => { step('own'); exit(0) }`],
    ['runs on into a second exit', `() => { step('own'); process.exit(0); process.exit(1) }`],
    ['sets a timer to force the exit', `() => { setTimeout(process.exit, 60_000, 1); step('own'); process.exit() }`],
    ['never resumes after its exit', `async () => { step('own'); process.exit(); await new Promise(leak) }`],
    [
      'sends the signal again',
      `(signal) => { step('own'); process.removeAllListeners(signal); process.kill(process.pid, signal) }`,
    ],
    ['looks at its server first', `async () => server.listening && server.address().port && step('own')`],
    ['returns a promise', `async () => { await sleep(50); step('own') }`],
    ['hides its promise', `() => { sleep(50).then(() => step('own')) }`],
    ['waits for life.shutdown()', `async () => { step('own'); await life.shutdown() }`],
    ['acts only if it is the sole listener', `(signal) => process.listeners(signal).length === 1 && step('own')`],
  ])('and before any resource closes, if it %s', async ([, handler], t) => {
    expect(await stopWith(t, `process.on('SIGTERM', ${handler})`)).toMatchObject(clean('own', 'db'))
  })

  test('with the others in their order, whenever and however they were added', async (t) => {
    const before = `process.once('SIGTERM', () => step('older'))`
    const handlers = `
      const removed = () => step('removed')
      process.on('SIGTERM', removed).prependListener('SIGTERM', () => step('prepended'))
      await sleep(1)
      process.off('SIGTERM', removed).on('SIGINT', () => step('other signal'))
      life.stopping.onabort = () => process.on('SIGTERM', () => step('added in the stop'))`
    expect(await stopWith(t, handlers, { before })).toMatchObject(
      clean('prepended', 'older', 'added in the stop', 'db'),
    )
  })

  test('and before any resource closes, if it only wakes code that waits for the signal', async (t) => {
    const handlers = `once(process, 'SIGTERM').then(() => sleep(100)).then(() => step('own'))`
    expect(await stopWith(t, handlers)).toMatchObject(clean('own', 'db'))
  })

  test("and another's exit neither cuts its timer nor makes its watchdog a failure", async (t) => {
    const timers = `setTimeout(step, 100, 'flushed'); setTimeout(process.exit, 200, 1)`
    const handlers = `process.on('SIGTERM', () => process.exit(0)).on('SIGTERM', () => { ${timers} })`
    expect(await stopWith(t, handlers)).toMatchObject(clean('db', 'flushed'))
  })

  test('and exits 0 after an uncaught error that the app has handled', async (t) => {
    const cleanUp = `setImmediate(() => { throw new Error('benign') }); setTimeout(process.exit, 50, 0)`
    const handlers = `process.on('uncaughtException', () => {}).on('SIGTERM', () => { ${cleanUp} })`
    expect(await stopWith(t, handlers)).toMatchObject(clean('db'))
  })

  test('and a repeated signal changes nothing after it has removed itself', async (t) => {
    const handlers = `
      const { execSync } = await import('node:child_process')
      process.on('SIGTERM', async function own() { process.off('SIGTERM', own); step('own') })
      life.onClose('repeat', () => execSync('kill -TERM ' + process.pid))`
    expect(await stopWith(t, handlers)).toMatchObject(clean('own', 'db'))
  })

  test('even if it replaced all listeners', async (t) => {
    const handlers = `process.removeAllListeners('SIGTERM').on('SIGTERM', async () => step('own'))`
    expect(await stopWith(t, handlers)).toMatchObject(clean('own', 'db'))
  })

  test("and is not cut short by another's exit", async (t) => {
    const handlers = `process.on('SIGTERM', () => process.exit(0)).on('SIGTERM', () => sleep(100).then(() => step('slow')))`
    expect(await stopWith(t, handlers)).toMatchObject(clean('slow', 'db'))
  })

  test.for([
    ['gives no sign', `() => void setTimeout(step, 300, 'own')`],
    ['resolves before its work is done', `async () => void server.close(() => setTimeout(step, 300, 'own'))`],
  ])('and gets until the event loop is empty, if it %s', async ([, handler], t) => {
    expect(await stopWith(t, `process.on('SIGTERM', ${handler})`)).toMatchObject(clean('db', 'own'))
  })

  test('and idle handles do not hold up one that has resolved', async (t) => {
    const result = await stopWith(t, `leak(); process.on('SIGTERM', async () => step('own'))`)
    expect(result).toMatchObject(clean('own', 'db'))
  })

  test('and idle handles at the deadline are a warning, if it gave no sign', async (t) => {
    const result = await stopWith(t, `leak(); process.on('SIGTERM', () => step('own'))`, { gracePeriod: '3s' })
    expect(result).toMatchObject({ ...clean('own', 'db'), warnings: [expect.stringMatching(/no sign.*Timeout/)] })
  })

  test.for([
    ['exits with a failure', `() => process.exit(3)`, 3, /exited with code 3/],
    ['throws', `() => { throw new Error('boom') }`, 1, /boom/],
    ['rejects', `async () => { throw new Error('boom') }`, 1, /boom/],
    ['hangs', `() => sleep(60_000)`, 1, /still at work/],
    ['hangs behind a hidden promise', `() => void sleep(60_000)`, 1, /still at work/],
  ])('and fails the stop, whose other steps still run, if it %s', async ([, handler, code, message], t) => {
    expect(await stopWith(t, `process.on('SIGTERM', ${handler})`, { gracePeriod: '3s' })).toMatchObject({
      code,
      steps: ['answer', 'db'],
      report: { exitCode: code, failed: [{ component: 'signal handlers', message: expect.stringMatching(message) }] },
    })
  })
})

describe.concurrent("the app's own use of its server", () => {
  test('a close during the drain waits for the last request', async (t) => {
    const handlers = `life.stopping.onabort = () => { server.close(() => step('closed')); server.closeAllConnections() }`
    expect(await stopWith(t, handlers)).toMatchObject(clean('closed', 'db'))
  })

  test('the close event comes once, though nothing calls close', async (t) => {
    expect(await stopWith(t, `server.on('close', () => step('closed'))`)).toMatchObject(clean('closed', 'db'))
  })
})

describe.concurrent('other stop signals', () => {
  test.for([
    ['an option', { options: `signals: ['SIGQUIT']` }],
    ['a variable', { env: { LAMEDUCK_SIGNALS: 'SIGTERM, SIGQUIT' } }],
  ])('are chosen by %s, and run the clean-up that the app has under SIGTERM', async ([, settings], t) => {
    const result = await stopWith(t, `process.on('SIGTERM', async () => step('own'))`, {
      signal: 'SIGQUIT',
      ...settings,
    })
    expect(result).toMatchObject({ ...clean('own', 'db'), report: { reason: 'SIGQUIT' } })
  })

  test.for([
    [`{ signals: ['SIGKILL'] }`, {}, /signals is \[ 'SIGKILL' \]/],
    ['{ signals: [] }', {}, /signals is \[\]/],
    ['', { LAMEDUCK_SIGNALS: 'TERM' }, /LAMEDUCK_SIGNALS is 'TERM'/],
  ])('%s %j is refused', async ([options, env, message], t) => {
    const service = runSource(t, `(await import('lameduck')).createLifecycle(${options})`, { env })
    await service.line(message)
    expect((await service.exited).code).toBe(1)
  })
})
