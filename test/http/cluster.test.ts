import { setTimeout as sleep } from 'node:timers/promises'
import { describe, expect, test } from 'vitest'
import { freePort, run } from '../support/service.js'
import { connect } from './support/clients.js'
import { HTTP } from './support/harness.js'

const DRAIN_LIMIT = 10_000

async function startCluster(t) {
  const primary = run(t, process.execPath, ['test/http/support/cluster.js'])
  const lines = await Promise.all([primary.line(/^listening 1 /), primary.line(/^listening 2 /)])
  const [[first, port], [second]] = lines.map((line) => line.split(' ').slice(2).map(Number))
  /** Resolves to the pid of the worker that answered. */
  async function request() {
    const client = connect(t, HTTP, port)
    const { status, body } = await client.fetch('/').finally(client.close)
    expect(status).toBe(200)
    await sleep(10)
    return Number(body)
  }
  for (let warmUp = 0; warmUp < 20; warmUp++) await request()
  const lastWord = async (pattern) => Number((await primary.line(new RegExp(pattern))).split(' ').at(-1))
  return {
    pids: [first, second],
    request,
    hasExited: (pid) => primary.lines.some((line) => line.startsWith(`worker ${pid} exited`)),
    exitCode: (pid) => lastWord(`^worker ${pid} exited`),
    drainTime: (pid) => lastWord(`^worker ${pid} drained`),
  }
}

describe.concurrent.runIf(process.platform === 'linux')('cluster workers', () => {
  test('one that is stopped alone leaves the traffic to its sibling, and so goes quiet', async (t) => {
    const { pids, request, hasExited, exitCode, drainTime } = await startCluster(t)
    const [stopped, sibling] = pids
    process.kill(stopped, 'SIGTERM')
    while (!hasExited(stopped)) await request()

    expect(await exitCode(stopped)).toBe(0)
    expect(await drainTime(stopped)).toBeLessThan(DRAIN_LIMIT * 0.9)
    expect(await request()).toBe(sibling)
  })

  test('when all are stopped, all keep serving through the routing lag', async (t) => {
    const { pids, request, exitCode } = await startCluster(t)
    for (const pid of pids) process.kill(pid, 'SIGTERM')
    const servedBy = []
    for (let sent = 0; sent < 80; sent++) servedBy.push(await request())

    expect(new Set(servedBy.slice(-20))).toEqual(new Set(pids))
    expect(await Promise.all(pids.map(exitCode))).toEqual([0, 0])
  })
})

describe.concurrent('a cluster primary', () => {
  async function startPrimary(t, mode, flags = []) {
    const primary = run(t, process.execPath, [...flags, 'test/http/support/cluster-primary.js', mode])
    const port = Number((await primary.line(/^all listening /)).split(' ').at(-1))
    const response = connect(t, HTTP, port).fetch('/')
    await primary.line('holding')
    await primary.signal()
    return { ...primary, response }
  }

  test.for([
    ['with a lifecycle of its own', 'lifecycle', []],
    ['under the preload', 'plain', ['--import', 'lameduck/register']],
  ])('%s passes the signal on, replaces no worker and outlives them', async ([, mode, flags], t) => {
    const primary = await startPrimary(t, mode, flags)
    expect((await primary.response).body).toBe('whole')
    expect(await primary.exited).toEqual({ code: 0, signal: null })
    // The idle worker may exit before or after the primary's own handler runs.
    expect(primary.lines.filter((line) => /^(worker|primary)/.test(line)).sort()).toEqual([
      'primary cleans up',
      'worker exited 0',
      'worker exited 0',
      'worker listens on 127.0.0.1',
      'worker listens on 127.0.0.1',
    ])
  })

  test('that stops its workers by message still does, and sees no probe port', async (t) => {
    const env = { LAMEDUCK_PROBE_PORT: await freePort(), PORT: '' }
    const args = ['--import', 'lameduck/register', 'test/http/support/cluster-messages.js']
    const primary = run(t, process.execPath, args, { env })
    await Promise.all([primary.line('job worker up'), primary.line('web worker listens')])
    await primary.signal()

    expect(await primary.exited).toEqual({ code: 0, signal: null })
    expect(primary.lines.filter((line) => line.includes(' worker ') && !line.startsWith('{')).sort()).toEqual([
      'job worker cleaned up',
      'job worker up',
      'web worker cleaned up',
      'web worker listens',
    ])
  })

  test('fails its own stop if a worker fails', async (t) => {
    const primary = await startPrimary(t, 'failing')
    expect((await primary.exited).code).toBe(1)
    expect(primary.logs().findLast(({ report }) => report).report.failed[0]).toMatchObject({
      component: 'cluster',
      message: expect.stringMatching(/exited with code 1/),
    })
  })
})
