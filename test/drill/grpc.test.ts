import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { constants, createServer, type ServerHttp2Stream } from 'node:http2'
import type { AddressInfo } from 'node:net'
import { join } from 'node:path'
import { describe, type TestContext, test } from 'vitest'
import { planFrom, readDrillFlags } from '../../src/cli/drill-flags.js'
import { readDeployment } from '../../src/cli/drill-from.js'
import { Router } from '../../src/drill/load/router.js'
import { httpSender } from '../../src/drill/load/senders.js'
import { htmlReport } from '../../src/drill/reports/html.js'
import { jsonReport } from '../../src/drill/reports/json.js'
import { junitReport } from '../../src/drill/reports/junit.js'
import { terminalReport } from '../../src/drill/reports/terminal.js'
import { redactorFor } from '../../src/drill/secrets.js'
import { DRAIN, errorIds, fixture, quickDrill, ROOT, scratchFolder } from './support.js'

const HEALTH = '/grpc.health.v1.Health/Check'
const NO_STOP = { rounds: 0, rate: 0.1 }

const planOf = (...flags) => planFrom(readDrillFlags(flags), flags.includes('--url') ? [] : ['node'])
const faulty = (fault) => [process.execPath, join(ROOT, 'bench/faults/grpc.js'), fault]

function drill(command, flags, options = {}) {
  const { protocol, requests, body, headers, ready, live } = planOf(...flags)
  return quickDrill({ command, protocol, requests, body, headers, ready, live, env: DRAIN, ...options })
}

describe('--grpc', () => {
  test.for([
    [['--grpc'], [HEALTH]],
    [['--grpc', '--rate', '5'], [HEALTH]],
    [
      ['--grpc', 'a.b.S/Get', '--grpc', '--grpc=/S/put_1'],
      ['/a.b.S/Get', HEALTH, '/S/put_1'],
    ],
  ])('%j calls %j', ([flags, paths], { expect }) => {
    expect(planOf(...flags)).toMatchObject({ protocol: 'grpc', requests: paths.map((path) => ({ path })) })
  })

  test.for<[string[], RegExp]>([
    [['--grpc', 'a.S.Get'], /--grpc is "a.S.Get".*package.Service\/Method/],
    [['--grpc', '--body', '{"token":"s3cret"}'], /^(?!.*s3cret).*--body is the encoded message in hex/],
    [['--grpc', '--body', '0a2{id}4'], /in hex/],
    [['--grpc', '--request', '/'], /--request has no effect with --grpc/],
    [['--grpc', '--url', 'http://127.0.0.1/a', '--deploy', 'true'], /--url with no path/],
  ])('%j is refused, with the fix', ([flags, message], { expect }) => {
    expect(() => planOf(...flags)).toThrow(message)
  })

  test("keeps a message's texts out of the reports", ({ expect }) => {
    const hex = (text) => Buffer.from(text).toString('hex')
    const token = 'k'.repeat(40)
    const body = `08 96 01  12 24 {id}  1a 0f 0d 00000000 0a 08 ${hex('hunter22')}  22 28 ${hex(token)}`
    expect(redactorFor(planOf('--grpc', '--body', body))(`got hunter22 and ${token}`)).toBe('got *** and ***')
  })

  test('makes --from take gRPC probes', async (context) => {
    const file = join(scratchFolder(context), 'pod.yaml')
    const probes = 'readinessProbe: { grpc: { port: 80 } }, livenessProbe: { grpc: { port: 80, service: up } }'
    const template = `{ spec: { containers: [{ name: a, image: a, ${probes} }] } }`
    writeFileSync(file, `apiVersion: apps/v1\nkind: Deployment\nmetadata: { name: a }\nspec: { template: ${template} }`)
    const { flags, description } = await readDeployment(file, readDrillFlags(['--grpc']), ['node'], {})
    context.expect(planFrom(flags, ['node'])).toMatchObject({ ready: 'grpc', live: 'grpc:up' })
    context.expect(description).not.toContain('Not rehearsed')
  })
})

describe.concurrent('a drill of a grpc-js server', () => {
  test('passes a sound stop, though health turns NOT_SERVING, and says so in every report', async ({ expect }) => {
    // The lag outlasts the drain delay, so the server must take the drill's health calls for traffic.
    const env = { LAMEDUCK_DRAIN_DELAY: '1500ms' }
    const result = await drill(fixture('grpc.js'), ['--grpc'], { env, lag: 2500, platform: 'compose' })
    expect(result).toMatchObject({ verdict: 'pass', findings: [], requests: { failed: 0 } })
    const [{ replica, late }] = result.stops
    expect(late).toBeGreaterThan(0)
    expect(replica).toMatchObject({ readyPath: 'grpc:readiness', livePath: 'grpc:liveness' })
    const probes = replica.probes.map(({ probe, status }) => `${probe} ${status}`)
    expect(probes).toEqual(expect.arrayContaining(['ready 503', 'live 200']))
    expect(result.unproven.join(' ')).toMatch(/Only the health check was called.*--grpc/)
    for (const report of [terminalReport(result, { isTTY: false } as never), junitReport(result), htmlReport(result)]) {
      expect(report).toMatch(/gRPC/)
    }
    expect(JSON.parse(jsonReport(result)).setup.protocol).toBe('grpc')
  })

  test.for([
    ['forces-shutdown', 'Slow', 'killed-in-flight'],
    ['answers-unavailable', 'Get', 'errors-while-stopping'],
    ['exits-at-once', 'Get', 'no-drain-delay'],
  ])('fails one that %s', async ([fault, method, id], { expect }) => {
    const warmUp = method === 'Slow' ? 3000 : 500
    const result = await drill(faulty(fault), ['--grpc', `shop.Items/${method}`], { warmUp, lag: 1000 })
    expect(result.verdict).toBe('fail')
    expect(errorIds(result)).toContain(id)
  })

  test.for([
    ['UNIMPLEMENTED', ['--grpc'], /UNIMPLEMENTED.*--grpc/],
    ['UNAUTHENTICATED', ['--grpc', 't.S/Secret'], /UNAUTHENTICATED.*--header/],
  ] as const)('is inconclusive if every call gets %s, and names the flag', async ([, flags, advice], { expect }) => {
    const result = await drill(fixture('grpc.js', 'no-health'), flags)
    expect(result).toMatchObject({ verdict: 'inconclusive', stops: [{ replica: { readyPath: null } }] })
    expect(result.unproven.join('\n')).toMatch(advice)
  })

  test('sends the message and the metadata, each with the id', async ({ expect }) => {
    const flags = ['--grpc', 't.S/Log', '--body', '0A24 {id}\n10ff', '--header', 'X-T: {id}']
    const { timeline } = await drill(fixture('grpc.js'), flags, NO_STOP)
    const [, bytes, id] = /^got (\S+) (\S+)/m.exec(timeline.replicas[0].output) ?? []
    expect(id).toMatch(/^[0-9a-f-]{36}$/)
    expect(bytes).toBe([0x0a, 0x24, ...Buffer.from(id), 0x10, 0xff].join())
  })

  test('finds no liveness in a health service that ignores the name', async ({ expect }) => {
    const { timeline } = await drill(fixture('grpc.js', 'ignores-names'), ['--grpc'], NO_STOP)
    expect(timeline.replicas[0]).toMatchObject({ readyPath: 'grpc', livePath: null })
  })

  test('finds HTTP probes on a second port', async ({ expect }) => {
    const probePort = { kind: 'variable', name: 'LAMEDUCK_PROBE_PORT' }
    const { timeline } = await drill(fixture('grpc.js', 'http'), ['--grpc'], { ...NO_STOP, probePort })
    expect(timeline.replicas[0]).toMatchObject({ readyPath: '/health/ready', livePath: '/health/live' })
  })

  test('waits for SERVING', async ({ expect }) => {
    const drilling = drill(fixture('grpc.js', 'never-ready'), ['--grpc', '--ready', 'grpc:t.S'], { startTimeout: 5000 })
    await expect(drilling).rejects.toThrow(/grpc:t.S answers NOT_SERVING/)
  })
})

describe.concurrent('a call', () => {
  const GRPC_HEADERS = { ':status': 200, 'content-type': 'application/grpc' }
  const ok = (stream: ServerHttp2Stream) => {
    stream.respond(GRPC_HEADERS, { waitForTrailers: true })
    stream.on('wantTrailers', () => stream.sendTrailers({ 'grpc-status': 0 })).end(Buffer.from([0, 0, 0, 0, 2, 8, 1]))
  }
  const refuse = (stream: ServerHttp2Stream) => stream.close(constants.NGHTTP2_REFUSED_STREAM)
  const goAway = (stream: ServerHttp2Stream) => stream.session?.goaway(constants.NGHTTP2_NO_ERROR, 1)

  /** Makes calls in turn to a server that treats its streams as `replies` say, and resolves to the last outcome. */
  async function call({ onTestFinished }: TestContext, replies, calls = 1) {
    const waiting = [...replies]
    const server = createServer().listen(0, '127.0.0.1')
    server.on('stream', (stream) => waiting.shift()(stream.on('error', () => {}).resume()))
    await once(server, 'listening')
    const plan = { ...planOf('--grpc', 't.S/Get'), connections: ['pooled'] as const }
    const router = new Router(plan)
    onTestFinished(() => router.destroy().then(() => void server.close()))
    router.add(1, `http://127.0.0.1:${(server.address() as AddressInfo).port}`)
    const [{ send }] = httpSender(plan, router).lines
    for (let made = 1; made < calls; made++) await send('')
    return send('')
  }

  test('is sent again once if its stream is refused, and no more', async (context) => {
    context.expect(await call(context, [refuse, ok])).toMatchObject({ ending: 'answered', grpcStatus: 0, bodyBytes: 2 })
    context.expect(await call(context, [refuse, refuse, ok])).toMatchObject({ ending: 'refused' })
  })

  test('goes to a new connection if a GOAWAY leaves it out', async (context) => {
    context.expect(await call(context, [ok, goAway, ok], 2)).toMatchObject({ grpcStatus: 0, reused: false })
  })

  test.for([
    ['OK with no message', { ...GRPC_HEADERS, 'grpc-status': 0 }, 'truncated'],
    ['a 200 that is not gRPC', { ':status': 200 }, 'other'],
  ] as const)('fails if it gets %s', async ([, headers, ending], context) => {
    const reply = (stream: ServerHttp2Stream) => stream.respond(headers, { endStream: true })
    context.expect(await call(context, [reply])).toMatchObject({ ending })
  })
})
