import { describe, expect, test } from 'vitest'
import { named, PLAN } from './faults.js'
import { fixture, get, quickDrill, scratchFolder } from './support.js'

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
