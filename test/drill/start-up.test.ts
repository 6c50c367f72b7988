import { describe, test, vi } from 'vitest'
import { fixture, quickDrill, singleRequest } from './support.js'

describe.concurrent('a replica', () => {
  test('gets no load until /health/ready passes', async ({ expect }) => {
    const { verdict, timeline } = await singleRequest({ command: fixture('server.js', 'failing-probes=3') })
    expect(verdict).toBe('pass')
    expect(timeline.replicas[0]?.readyPath).toBe('/health/ready')
  })

  test('with no such path is ready when its port is open', async ({ expect }) => {
    const { timeline } = await singleRequest({ command: fixture('server.js', 'no-probe') })
    expect(timeline.replicas[0]).toMatchObject({ readyPath: null, at: { ready: expect.any(Number) } })
  })

  test('can take its port from {port} in an argument', async ({ expect }) => {
    const { verdict } = await singleRequest({ command: fixture('server.js', 'port={port}') })
    expect(verdict).toBe('pass')
  })
})

test("a replica sees Kubernetes on loopback, and no other platform's markers", async ({ expect, onTestFinished }) => {
  const inherited = {
    KUBERNETES_SERVICE_HOST: 'cluster.invalid',
    FLY_APP_NAME: 'shop',
    AWS_EXECUTION_ENV: 'AWS_ECS_FARGATE',
    pm_id: '0',
    KEPT: 'yes',
  }
  for (const [name, value] of Object.entries(inherited)) vi.stubEnv(name, value)
  onTestFinished(() => void vi.unstubAllEnvs())

  const { timeline } = await singleRequest({ command: fixture('server.js', 'prints-markers') })
  const [markers = ''] = timeline.replicas[0]?.output.split('\n') ?? []
  expect(JSON.parse(markers)).toMatchObject({
    KUBERNETES_SERVICE_HOST: '127.0.0.1',
    KUBERNETES_SERVICE_PORT: '443',
    KEPT: 'yes',
  })
  expect(markers).not.toMatch(/FLY_|AWS_|pm_id/)
})

describe.concurrent('the drill cannot run, and says what to do, if the service', () => {
  test.for<[string, string[], RegExp]>([
    ['ignores PORT', ['port=0'], /nothing listens on .* port in PORT, or put \{port\}/],
    ['never turns ready', ['failing-probes=Infinity'], /\/health\/ready still answers 503/],
  ])('%s', async ([, traits, message], { expect }) => {
    await expect(quickDrill({ command: fixture('server.js', ...traits), startTimeout: 3000 })).rejects.toMatchObject({
      code: 'LAMEDUCK_DRILL_CANNOT_RUN',
      message: expect.stringMatching(message),
      output: 'listening\n',
    })
  })

  test('does not speak HTTP', async ({ expect }) => {
    const script = "net.createServer((socket) => socket.destroy()).listen(process.env.PORT, '127.0.0.1')"
    await expect(quickDrill({ command: [process.execPath, '-e', script], startTimeout: 3000 })).rejects.toThrow(
      /is open but gives no HTTP response/,
    )
  })

  test('crashes under load before any signal', async ({ expect }) => {
    await expect(
      quickDrill({ command: fixture('server.js'), paths: ['/crash'], warmUp: 30_000 }),
    ).rejects.toMatchObject({
      message: expect.stringContaining('exited with code 1 before it was told to stop'),
      output: expect.stringContaining('the handler threw'),
    })
  })
})
