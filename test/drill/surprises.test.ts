import { describe, expect, test } from 'vitest'
import { installed } from '../support/programs.js'
import { lameduck, quickDrill, scratchFolder } from './support.js'

/** A sound server, but for what `handle` and `setUp` make of it. */
const source = (handle, setUp = '') => `
  const fs = require('fs'); const began = Date.now(); let stopping = false; ${setUp}
  require('http').createServer((request, response) => {
    const answer = (status) => response.writeHead(status, { connection: 'close' }).end()
    ${handle}
  }).listen(process.env.PORT, '127.0.0.1')
  process.on('SIGTERM', () => { stopping = true; setTimeout(process.exit, 2600, 0) })`
const server = (...parts) => [process.execPath, '-e', source(...parts)]
const named = ({ findings }) => findings.map(({ id }) => id)

describe.concurrent('services as teams write them', () => {
  test('a 404 that comes only with the stop is a fault', async () => {
    const result = await quickDrill({ command: server('answer(stopping ? 404 : 200)'), warmUp: 600, lag: 600 })
    expect(named(result)).toEqual(['unexpected-status'])
  })

  test('a readiness path that answers 500 while it warms up is found and waited for', async () => {
    const handle = `const cold = Date.now() - began < 1000
      if (request.url === '/readyz') answer(cold || stopping ? 500 : 200)
      else answer(request.url !== '/' ? 404 : cold ? 500 : 200)`
    const result = await quickDrill({ command: server(handle), warmUp: 600 })
    expect(result).toMatchObject({ findings: [], timeline: { replicas: [{ readyPath: '/readyz' }, {}] } })
  })

  test('a stale lock that keeps the successor from starting is a finding, with its output', async (t) => {
    const command = server('answer(200)', `fs.writeFileSync('lock', '', { flag: 'wx' })`)
    const result = await quickDrill({ command, cwd: scratchFolder(t), kills: 3 })
    expect(named(result)).toEqual(['restart-fails'])
    expect(result.timeline.replicas.map(({ output }) => /EEXIST/.test(output))).toEqual([false, true])
  })

  test('409 for an id that has taken effect is an answer', async (t) => {
    const handle = `if (request.method !== 'POST') return answer(404)
      try { fs.mkdirSync('.' + request.url); setTimeout(answer, 300, 201) } catch { answer(409) }`
    const requests = [{ method: 'POST', path: '/{id}' }]
    const options = { requests, effects: ['ls'], kills: 1, warmUp: 800, settle: 0, requestTimeout: 1500 }
    const result = await quickDrill({ command: server(handle), cwd: scratchFolder(t), ...options })
    expect(result).toMatchObject({ findings: [], effects: { lost: 0, duplicated: 0 } })
    expect(result.clientErrors).toBeGreaterThan(0)
  })

  test.skipIf(!installed('unshare', 'apt-get install util-linux'))(
    'as PID 1, an entrypoint that passes the signal on but does not wait is the cause',
    async () => {
      const script = `"$0" -e "$1" & trap 'kill -TERM $!' TERM; wait $!`
      const command = ['bash', '-c', script, process.execPath, source('answer(200)')]
      expect(named(await quickDrill({ command, pid1: true, lag: 600 }))).toEqual(['signal-not-delivered'])
    },
  )

  test('a header value stays out of a usage error, and out of the output in decoded or coloured form', async () => {
    const header = ['--header', 'Cookie: t=s%3Asesame-4711']
    const misuse = await lameduck(['drill', 'node', 'server.js', ...header]).finished
    const prints = `console.log('s:ses\\x1b[0mame-4711 was here')`
    const crash = await lameduck(['drill', ...header, '--', process.execPath, '-e', prints]).finished
    expect(crash.stderr).toContain('*** was here')
    expect(misuse.stderr + crash.stderr.replace(/^.*\n.*/, '')).not.toContain('sesame')
  })
})
