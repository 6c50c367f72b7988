import { describe, test } from 'vitest'
import { fixture, quickDrill, singleRequest } from './support.js'

describe.concurrent('a rollout', () => {
  test('loses the requests that reach a plain server after its exit', async ({ expect }) => {
    const { verdict, requests, failures, stops } = await quickDrill({ command: fixture('server.js'), lag: 1000 })
    expect(verdict).toBe('fail')
    expect(failures.refused).toBeGreaterThan(0)
    expect(requests.ok).toBeGreaterThan(0)
    expect(requests.sent).toBe(requests.ok + requests.failed)
    expect(stops).toMatchObject([{ replica: { id: 1, exit: 'SIGTERM' }, failed: requests.failed }])
  })

  test('loses nothing with lameduck, though requests arrive after the signal', async ({ expect }) => {
    const { verdict, requests, stops } = await quickDrill({
      command: fixture('graceful.js'),
      env: { LAMEDUCK_DRAIN_DELAY: '1s' },
      replicas: 2,
    })
    expect({ verdict, failed: requests.failed }).toEqual({ verdict: 'pass', failed: 0 })
    expect(stops.map(({ replica }) => replica.exit)).toEqual([0, 0])
    for (const { late } of stops) expect(late).toBeGreaterThan(0)
  })

  test('signals each replica once its replacement is ready, in every round', async ({ expect }) => {
    const { timeline, stops } = await quickDrill({ command: fixture('server.js'), replicas: 2, rounds: 2, lag: 0 })
    expect(stops.map(({ replica }) => replica.id)).toEqual([1, 2, 3, 4])
    expect(new Set(timeline.replicas.map(({ port }) => port)).size).toBe(6)
    for (const { replica } of stops) {
      const replacement = timeline.replicas.find(({ id }) => id === replica.id + 2)
      expect(replica.at.signalled).toBeGreaterThan(replacement?.at.ready ?? Number.NaN)
    }
  })

  test('sends to a replica until the router learns of its removal, and no longer', async ({ expect }) => {
    const { timeline } = await quickDrill({ command: fixture('server.js', 'ignores-signal'), grace: 1500 })
    const { signalled, removed } = timeline.replicas[0]?.at ?? {}
    const lastSentTo = (id: number) => {
      return Math.max(...[...timeline.requests].filter(({ replica }) => replica === id).map(({ sentAt }) => sentAt))
    }
    expect(lastSentTo(1)).toBeGreaterThan(Number(signalled))
    expect(lastSentTo(1)).toBeLessThan(Number(removed))
    expect(lastSentTo(2)).toBeGreaterThan(Number(removed))
  })

  test('kills a replica that outlasts the grace period', async ({ expect }) => {
    const { stops } = await quickDrill({ command: fixture('server.js', 'ignores-signal'), grace: 400 })
    expect(stops).toMatchObject([{ replica: { exit: 'SIGKILL', at: { killed: expect.any(Number) } } }])
  })

  test('signals only the top process, as a container runtime does', async ({ expect }) => {
    // The shell outlives its signal without passing it on. The server would die of one.
    const { verdict, stops } = await quickDrill({
      command: ['sh', '-c', 'trap : TERM; "$@"; exit 9', 'sh', ...fixture('server.js')],
      grace: 1500,
    })
    expect(stops[0]?.replica.exit).toBe('SIGKILL')
    expect(verdict).toBe('pass')
  })
})

describe.concurrent('the load', () => {
  test.for([
    ['/broken', '5xx'],
    ['/hang-up', 'reset'],
    ['/half', 'truncated'],
    ['/silent', 'timeout'],
    ['/endless', 'timeout'],
    ['/garbage', 'other'],
  ] as const)('counts each request to %s as %s', async ([path, kind], { expect }) => {
    const command = fixture('server.js')
    const { requests, failures } = await singleRequest({ command, paths: [path], requestTimeout: 1500 })
    expect(requests).toEqual({ sent: 1, ok: 0, failed: 1 })
    expect(failures[kind]).toBe(1)
  })

  test('counts a 4xx as answered', async ({ expect }) => {
    const result = await singleRequest({ command: fixture('server.js'), paths: ['/missing'] })
    expect(result).toMatchObject({ verdict: 'pass', requests: { ok: 1 }, clientErrors: 1 })
  })

  test('goes on while earlier requests are unanswered', async ({ expect }) => {
    const { timeline } = await quickDrill({ command: fixture('server.js'), paths: ['/silent'], requestTimeout: 1000 })
    const requests = [...timeline.requests]
    const firstEnd = Math.min(...requests.map(({ endedAt }) => endedAt))
    expect(requests.filter(({ sentAt }) => sentAt < firstEnd).length).toBeGreaterThan(2)
  })

  test('sends every path over every kind of connection', async ({ expect }) => {
    const { timeline } = await quickDrill({ command: fixture('server.js'), paths: ['/', '/missing'], warmUp: 500 })
    const answered = [...timeline.requests].filter(({ replica, status }) => replica === 1 && status > 0)
    expect(new Set(answered.map(({ connection, status }) => `${connection} ${status}`))).toEqual(
      new Set(['new 200', 'new 404', 'pooled 200', 'pooled 404']),
    )
  })

  test.for([
    ['new', false],
    ['pooled', true],
  ] as const)('on %s connections reuses a socket: %s', async ([connection, reuses], { expect }) => {
    const command = fixture('server.js')
    const { stops } = await quickDrill({ command, paths: ['/socket'], connections: [connection], warmUp: 500 })
    expect(stops[0]?.replica.output).toContain('fresh')
    expect(stops[0]?.replica.output.includes('reused')).toBe(reuses)
  })
})
