import { once } from 'node:events'
import { get } from 'node:http'
import { test } from 'vitest'
import { DRAIN, quickDrill } from '../drill/support.js'
import { bundled } from '../support/bundle.js'
import { ROOT, run } from '../support/service.js'

const SERVICE = await bundled('test/integrations/fixtures/fastify-and-nest.js')

export async function startApp(t, settings) {
  const service = run(t, process.execPath, [SERVICE, JSON.stringify(settings)])
  const port = Number((await service.line(/^port /)).slice(5))
  return {
    ...service,
    url: (path = '', host = '127.0.0.1') => `http://${host}:${port}${path}`,
    reached: (step) => service.line(new RegExp(`^step ${step}\\b`)),
    release: (step) => service.child.stdin.write(`${step}\n`),
    steps: () => service.lines.filter((line) => line.startsWith('step ')).map((line) => line.slice(5)),
  }
}

/** What holds on every stack. `goodbyes` and `closers` are the steps that its hooks print, in order. */
export function testTheStop(stack, { goodbyes, closers }) {
  const [firstCloser, lastCloser] = [closers[0], closers.at(-1)].map((step) => step.split(' ')[0])
  const cases = [
    ['added before listen', {}],
    ['added after listen', { addLate: true }],
    ["when the user's own signal handler calls close()", { ownHandler: true }],
    ...(stack === 'fastify' ? [] : [['with enableShutdownHooks() left on', { hooksBefore: true, hooksAfter: true }]]),
    ...(goodbyes.length === 0
      ? []
      : [
          ["on localhost's second address, added before listen", { twoAddresses: true }],
          ["on localhost's second address, added after listen", { twoAddresses: true, addLate: true }],
        ]),
  ]

  test.concurrent.for(cases)('serves to the end and then runs each hook once, %s', async ([, settings], t) => {
    const app = await startApp(t, { stack, hold: ['slow', firstCloser, lastCloser], ...settings })
    const request = (path) => fetch(app.url(path, settings.twoAddresses ? '[::1]' : undefined))
    const slow = request('/slow')
    await app.reached('slow')
    await app.signal()
    t.expect((await request('/health/ready')).status).toBe(503)
    await app.phase('finish')
    for (const goodbye of goodbyes) await app.reached(goodbye)
    t.expect(await (await request('/')).text()).toBe('app')
    app.release('slow')
    t.expect(await (await slow).text()).toBe('answer')
    for (const closer of [firstCloser, lastCloser]) {
      await app.reached(closer)
      await t.expect(request('/')).rejects.toMatchObject({ cause: { code: 'ECONNREFUSED' } })
      app.release(closer)
    }
    t.expect(await app.exited).toEqual({ code: 0, signal: null })
    t.expect(app.steps()).toEqual(['slow', ...goodbyes, 'answer', ...closers, 'earlier'])
    t.expect(app.lines.includes('own close resolved')).toBe(Boolean(settings.ownHandler))
  })

  test.concurrent('waits for a handler whose client has left', async (t) => {
    const app = await startApp(t, { stack, hold: ['slow'] })
    const request = get(app.url('/slow'))
    await app.reached('slow')
    await once(request.destroy(), 'error')
    await app.signal()
    await app.phase('finish')
    t.expect((await fetch(app.url('/'))).status).toBe(200)
    app.release('slow')
    t.expect((await app.exited).code).toBe(0)
    t.expect(app.steps()).toEqual(['slow', ...goodbyes, 'answer', ...closers, 'earlier'])
    t.expect(app.lines.join('\n')).toContain('"lost":[]')
  })

  test.concurrent("hears the app's own readiness route", async (t) => {
    const app = await startApp(t, { stack, options: { probes: { ready: '/broken' } }, fail: 'check' })
    t.expect((await fetch(app.url('/broken'))).status).toBe(500)
  })

  test.concurrent('lets a close step of the user close the app', async (t) => {
    const app = await startApp(t, { stack, ownStep: true })
    await app.signal()
    t.expect((await app.exited).code).toBe(0)
    t.expect(app.steps()).toEqual([...goodbyes, ...closers, 'earlier'])
  })

  test.concurrent.for([...goodbyes.slice(0, 1), firstCloser])('reports a throw in %s and goes on', async (fail, t) => {
    const app = await startApp(t, { stack, fail })
    await app.signal()
    t.expect((await app.exited).code).toBe(1)
    t.expect(app.steps()).toEqual([...goodbyes, ...closers, 'earlier'])
    t.expect(app.lines.join('\n')).toContain(`${fail} broke`)
  })

  test.concurrent.for([...goodbyes.slice(0, 1), firstCloser])(
    'gives up on a hang in %s and goes on',
    async (hook, t) => {
      const app = await startApp(t, { stack, hold: [hook], gracePeriod: '3s' })
      await app.signal()
      t.expect(await app.exited).toEqual({ code: 1, signal: null })
      t.expect(app.steps()).toEqual([...(hook === firstCloser ? [...goodbyes, hook] : [hook, ...closers]), 'earlier'])
      t.expect([...app.report().cut, ...app.report().failed]).toMatchObject([{ component: 'http' }])
    },
  )
}

export function testTheExample(name) {
  test('the example passes the drill', async (t) => {
    const command = [process.execPath, `examples/${name}.js`]
    const result = await quickDrill({ command, cwd: ROOT, env: DRAIN })
    t.expect(result.verdict).toBe('pass')
  })
}
