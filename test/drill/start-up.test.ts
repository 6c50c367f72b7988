import { describe, test } from 'vitest'
import { fixture, get, lameduck, quickDrill, singleRequest } from './support.js'

describe.concurrent('a replica', () => {
  test('gets no load until /health/ready passes', async ({ expect }) => {
    const { requests, timeline } = await singleRequest({ command: fixture('server.js', 'failing-probes=3') })
    expect(requests).toEqual({ sent: 1, ok: 1, failed: 0 })
    expect(timeline.replicas[0]?.readyPath).toBe('/health/ready')
  })

  test('can take its port from {port} in an argument', async ({ expect }) => {
    const { requests } = await singleRequest({ command: fixture('server.js', 'port={port}') })
    expect(requests).toEqual({ sent: 1, ok: 1, failed: 0 })
  })
})

describe.concurrent('the probes', () => {
  const probesOf = async (traits, options = {}) => {
    const { timeline } = await singleRequest({ command: fixture('server.js', ...traits), ...options })
    return [timeline.replicas[0].readyPath, timeline.replicas[0].livePath]
  }

  test.for([
    ['/health/ready', '/health/live'],
    ['/readyz', '/livez'],
    ['/readyz', '/healthz'],
    ['/actuator/health/readiness', '/actuator/health/liveness'],
  ])('are found at %s and %s', async ([ready, live], { expect }) => {
    expect(await probesOf([`ready=${ready}`, `live=${live}`])).toEqual([ready, live])
  })

  test('include a lone /healthz', async ({ expect }) => {
    expect(await probesOf(['ready=/healthz', 'live=/elsewhere'])).toContain('/healthz')
  })

  test('can be named', async ({ expect }) => {
    expect(await probesOf(['ready=/up', 'live=/on'], { ready: '/up', live: '/on' })).toEqual(['/up', '/on'])
  })

  test.for([
    ['has none', ['no-probe']],
    ['answers 200 to any path', ['catch-all', 'ready=/up', 'live=/on']],
  ])('are not judged, and the result says so, if the server %s', async ([, traits], { expect }) => {
    const { stops, findings, unproven } = await quickDrill({ command: fixture('server.js', 'drains=800', ...traits) })
    expect(stops[0].replica).toMatchObject({ readyPath: null, livePath: null, probes: [] })
    expect(findings.map(({ id }) => id)).not.toContain('readiness-stays-up')
    expect(unproven.join(' ')).toMatch(/--ready/)
  })

  test('are both polled throughout a stop', async ({ expect }) => {
    const { stops } = await quickDrill({ command: fixture('server.js', 'drains=2500') })
    const { probes, at } = stops[0].replica
    const seen = probes.filter(({ sentAt }) => sentAt > at.removed).map(({ probe, status }) => `${probe} ${status}`)
    expect(seen).toEqual(expect.arrayContaining(['ready 503', 'live 200']))
  })
})

describe.concurrent('the drill cannot run, and says what to do, if the service', () => {
  test.for<[string, string[], RegExp]>([
    ['ignores PORT', ['port=0'], /nothing listens on .* port in PORT, or put \{port\}/],
    ['never turns ready', ['failing-probes=Infinity'], /\/health\/ready answers 503/],
  ])('%s', async ([, traits, message], { expect }) => {
    await expect(quickDrill({ command: fixture('server.js', ...traits), startTimeout: 6000 })).rejects.toMatchObject({
      code: 'LAMEDUCK_DRILL_CANNOT_RUN',
      message: expect.stringMatching(message),
      output: 'listening\n',
    })
  })

  test('is slow to start, long before it gives up', async ({ expect }) => {
    const { child, finished, untilProgress } = lameduck([
      'drill',
      '--',
      ...fixture('server.js', 'failing-probes=Infinity'),
    ])
    await untilProgress('Still waiting')
    child.kill('SIGINT')
    expect((await finished).stderr).toMatch(/was not ready after 5s:\s+\/health\/ready\s+answers\s+503/)
  })

  test('has no such path as --ready names', async ({ expect }) => {
    const drill = quickDrill({ command: fixture('server.js'), ready: '/redy' })
    await expect(drill).rejects.toThrow(/\/redy .*404.*--ready/s)
  })

  test('does not speak HTTP', async ({ expect }) => {
    const script = "net.createServer((socket) => socket.destroy()).listen(process.env.PORT, '127.0.0.1')"
    await expect(quickDrill({ command: [process.execPath, '-e', script] })).rejects.toThrow(
      /open but gives no HTTP response/,
    )
  })

  test('crashes under load before any signal', async ({ expect }) => {
    await expect(
      quickDrill({ command: fixture('server.js'), requests: get('/crash'), warmUp: 30_000 }),
    ).rejects.toMatchObject({
      message: expect.stringContaining('exited with code 1 before it was told to stop'),
      output: expect.stringContaining('the handler threw'),
    })
  })
})
