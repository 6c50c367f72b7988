import { describe, test } from 'vitest'
import { installed } from '../support/programs.js'
import { DRAIN, errorIds, fixture, quickDrill } from './support.js'

describe.concurrent('a rollout', () => {
  test('loses the requests that reach a plain server after its exit', async ({ expect }) => {
    const { verdict, requests, failures, stops } = await quickDrill({
      command: fixture('server.js'),
      lag: 2000,
      warmUp: 800,
    })
    expect(verdict).toBe('fail')
    expect(failures.refused).toBeGreaterThan(0)
    expect(requests.ok).toBeGreaterThan(0)
    expect(requests.sent).toBe(requests.ok + requests.failed)
    expect(stops).toMatchObject([{ replica: { id: 1, exit: 'SIGTERM' }, failed: requests.failed }])
  })

  test('loses nothing with lameduck, though requests arrive after the signal', async ({ expect }) => {
    const { verdict, requests, stops } = await quickDrill({
      command: fixture('graceful.js'),
      env: DRAIN,
      replicas: 2,
      warmUp: 800,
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
    const { timeline } = await quickDrill({
      command: fixture('server.js', 'ignores-signal'),
      grace: 2300,
      connections: ['new', 'pooled'],
    })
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
    const result = await quickDrill({
      command: ['sh', '-c', 'trap : TERM; "$@"; exit 9', 'sh', ...fixture('server.js')],
      grace: 1500,
    })
    expect(result.stops[0].replica.exit).toBe('SIGKILL')
    expect(errorIds(result)).toContain('signal-not-delivered')
  })
})

describe.skipIf(!installed('unshare', 'apt-get install util-linux')).concurrent('as PID 1', () => {
  test('a server with no handler ignores its signal', async ({ expect }) => {
    const { stops } = await quickDrill({ command: fixture('server.js', 'prints-pid'), pid1: true, grace: 500 })
    expect(stops[0].replica.output).toContain('pid 1\n')
    expect(stops[0].replica).toMatchObject({ exit: 'SIGKILL', at: { killed: expect.any(Number) } })
  })

  test('a server with a handler gets its signal', async ({ expect }) => {
    const { stops } = await quickDrill({ command: fixture('server.js', 'drains=500'), pid1: true })
    expect(stops[0].replica.exit).toBe(0)
    expect(stops[0].replica.processes).toMatchObject([{ program: 'node', top: true, listens: true }])
  })
})
