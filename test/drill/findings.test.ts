import { spawnSync } from 'node:child_process'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { DRAIN, fixture, get, quickDrill, ROOT, scratchFolder } from './support.js'

const PLAN = { ready: '/readyz', live: '/livez', warmUp: 800 }
const server = (...faults) => fixture('faults/server.js', ...faults)
const drill = (faults, options = {}) => quickDrill({ ...PLAN, command: server(...faults), ...options })
const named = ({ findings }) => findings.map(({ severity, id }) => `${severity} ${id}`).sort()
const blamed = ({ findings }) => findings.flatMap(({ evidence }) => evidence).reduce((sum, { count }) => sum + count, 0)

function crashDrill(context, fault, options = {}) {
  const ORDERS = scratchFolder(context)
  return quickDrill({
    ...PLAN,
    command: fixture('faults/orders.js', fault),
    env: { ORDERS },
    requests: [{ method: 'POST', path: '/orders/{id}' }],
    effects: [`ls '${ORDERS}'`],
    kills: 2,
    rate: 40,
    warmUp: 1200,
    settle: 1500,
    ...options,
  })
}

describe.concurrent('the diagnosis', () => {
  test('names ids that a crash left locked', async (context) => {
    expect(named(await crashDrill(context, 'keeps-lock', { kills: 1, requestTimeout: 2000 }))).toEqual([
      'error never-answered',
    ])
  })

  test.for([
    ['killed-in-flight', ['exits-early'], { connections: ['new', 'pooled'], requests: get('/', '/slow') }],
    ['truncated-response', ['exits-early'], { connections: ['new', 'pooled'], requests: get('/', '/stream') }],
    ['no-drain-delay', ['closes-at-once'], { lag: 800 }],
    ['keep-alive-reset', ['drops-kept-alive'], { lag: 600 }],
    ['errors-while-stopping', ['rejects'], {}],
    ['ready-too-early', ['cold'], {}],
    ['readiness-stays-up', ['stays-ready'], { removeOn: 'readiness', lag: 600 }],
    ['request-failed', ['stalls'], { requestTimeout: 2500, connections: ['new', 'pooled'], lag: 600 }],
  ])('blames %s alone for every request that this fault loses', async ([id, faults, options]) => {
    const result = await drill(faults, options)
    expect(named(result)).toEqual([`error ${id}`])
    expect(result.verdict).toBe('fail')
    expect(blamed(result)).toBe(result.requests.failed)
  })

  test.for([
    ['error grace-exceeded', 'hangs', 'fail', { grace: 2300 }],
    ['warning readiness-stays-up', 'stays-ready', 'pass', {}],
    ['warning liveness-fails', 'plays-dead', 'pass', {}],
    ['warning unclean-exit', 'exits-1', 'pass', {}],
  ])('reports %s for a server that loses nothing (%s)', async ([finding, fault, verdict, options]) => {
    const result = await drill([fault], options)
    expect(named(result)).toEqual([finding])
    expect(result).toMatchObject({ verdict, requests: { failed: 0 }, findings: [{ evidence: [{ replica: 1 }] }] })
  })

  test('gives both causes, and no probe or exit finding, for a server with no handler', async () => {
    const result = await drill(['no-handler'], { requests: get('/', '/slow'), lag: 800 })
    expect(named(result)).toEqual(['error killed-in-flight', 'error no-drain-delay'])
    expect(result.findings.find(({ id }) => id === 'no-drain-delay').fix).toMatch(/server\.close\(\).*preStop/)
  })

  test('reports independent faults together, errors first', async () => {
    const result = await drill(['cold', 'rejects', 'stays-ready'])
    expect(named(result)).toEqual([
      'error errors-while-stopping',
      'error ready-too-early',
      'warning readiness-stays-up',
    ])
    expect(result.findings.at(-1).severity).toBe('warning')
  })

  test.for([
    ['dies of the signal', '"$@"; true'],
    ['ignores the signal', 'trap : TERM; "$@"; true'],
  ])('blames only a shell that %s', async ([, script]) => {
    const result = await drill([], { command: ['sh', '-c', script, 'sh', ...server()], grace: 1500 })
    expect(named(result)).toEqual(['error signal-not-delivered'])
    expect(result.findings[0].fix).toContain('exec node')
  })

  test('blames only npm when its script does not use exec', async (context) => {
    const cwd = scratchFolder(context)
    const start = `node '${server()[1]}'; true`
    writeFileSync(join(cwd, 'package.json'), JSON.stringify({ scripts: { start } }))
    const result = await drill([], { command: ['npm', 'start', '--no-update-notifier'], cwd, grace: 3000 })
    expect(named(result)).toEqual(['error signal-not-delivered'])
  })

  test('sees that Node as PID 1 ignores the signal without a handler', async ({ skip }) => {
    const { status } = spawnSync('unshare', ['--user', '--map-root-user', '--pid', '--fork', 'true'])
    skip(status !== 0, 'unshare cannot make a PID namespace here')
    const result = await drill(['no-handler'], { pid1: true, grace: 1500 })
    expect(named(result)).toEqual(['error signal-not-delivered'])
    expect(result.findings[0].fix).toContain("process.on('SIGTERM')")
  })

  test.for([
    ['plain Node done right', server(), {}],
    ['a server that leaves a helper process', server('helper'), {}],
    ['a server that readiness removes', server(), { removeOn: 'readiness', lag: 0 }],
    [
      'lameduck',
      [process.execPath, join(ROOT, 'examples/lameduck-server.js')],
      { ready: undefined, live: undefined, env: DRAIN },
    ],
  ])('passes %s with no finding', async ([, command, options]) => {
    expect(await drill([], { command, ...options })).toMatchObject({ verdict: 'pass', findings: [] })
  })

  test.for([
    ['beside one that works', ['/', '/broken'], 'pass'],
    ['at times', ['/flaky'], 'pass'],
    ['with no other', ['/broken'], 'inconclusive'],
  ])('does not blame the stop for a route that fails %s', async ([, paths, verdict]) => {
    const result = await drill([], { requests: get(...paths) })
    expect(named(result)).toEqual(['warning baseline-fails'])
    expect(result.verdict).toBe(verdict)
  })

  test('sees errors in the stop through a baseline that has some', async () => {
    const result = await drill(['rejects'], { requests: get('/flaky'), warmUp: 2000, lag: 800 })
    expect(named(result)).toEqual(['error errors-while-stopping', 'warning baseline-fails'])
  })

  test('judges four requests a second', async () => {
    expect(await drill([], { rate: 4, warmUp: 2000 })).toMatchObject({ verdict: 'pass', findings: [] })
  })

  test.for([
    ['error effect-lost', 'acknowledges-first'],
    ['error effect-duplicated', 'repeats'],
  ])('reports %s after crashes', async ([finding, fault], context) => {
    expect(named(await crashDrill(context, fault))).toEqual([finding])
  })

  test('does not count what its own SIGKILL cuts off', async (context) => {
    const requests = [{ method: 'POST', path: '/orders/{id}' }, ...get('/')]
    const result = await crashDrill(context, 'none', { requests })
    expect(result).toMatchObject({ verdict: 'pass', findings: [] })
    expect(result.retries).toBeGreaterThan(0)
  })

  test('judges the process of a worker, and cannot pass one that was never fed', async () => {
    const worker = (onSignal) => [process.execPath, '-e', `process.on('SIGTERM', ${onSignal}); setInterval(Date, 1e3)`]
    const plan = { warmUp: 2500, rate: 5, grace: 2000 }
    const [stuck, unfed] = await Promise.all([
      quickDrill({ ...plan, command: worker('() => {}'), feed: 'true {id}' }),
      quickDrill({ ...plan, command: worker('() => process.exit()'), feed: 'false {id}' }),
    ])
    expect(named(stuck)).toEqual(['error grace-exceeded'])
    expect(unfed.verdict).toBe('inconclusive')
    expect(unfed.unproven).toContainEqual(expect.stringContaining('feed command failed'))
  })
})
