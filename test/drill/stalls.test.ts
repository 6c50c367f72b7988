import { describe, expect, test } from 'vitest'
import { errorIds, fixture, quickDrill } from './support.js'

function stallAfterSignal(ms, trait, options = {}) {
  return quickDrill({ command: fixture('server.js', trait), warmUp: 1000, ...options }, { after: 'signalled', ms })
}

// One at a time, since a stall holds up every drill of this file.
describe('a drill that stalls', () => {
  test('through the whole lag still sends its load, but passes no replica', async () => {
    const { verdict, findings, stops, timeline } = await stallAfterSignal(800, 'drains=3000')
    expect([verdict, findings]).toEqual(['inconclusive', []])
    expect(stops[0].late).toBeGreaterThan(10)
    expect(timeline.load.stalls).not.toEqual([])
  })

  test('for longer than a sound replica drains does not fail it', async () => {
    const result = await stallAfterSignal(2000, 'drains=500', { connections: ['new'] })
    expect(result.requests.failed).toBeGreaterThan(0)
    expect(result).toMatchObject({ verdict: 'inconclusive', findings: [] })
    expect(result.unproven).toContainEqual(expect.stringContaining('the drill itself had fallen behind'))
  })

  test('past the grace period does not blame a replica that exited in time', async () => {
    const result = await stallAfterSignal(2000, 'drains=1', { platform: 'ecs', grace: 1000 })
    expect(result).toMatchObject({ verdict: 'inconclusive', findings: [] })
    expect(result.unproven).toContainEqual(expect.stringContaining('before SIGKILL was due'))
  })

  test('just before the signal leaves the router its whole lag', async () => {
    const result = await quickDrill({ command: fixture('server.js'), lag: 1000 }, { at: 'stopping', ms: 1200 })
    const { signalled, removed } = result.stops[0].replica.at
    expect(removed - signalled).toBeGreaterThan(990)
    expect(errorIds(result)).toContain('no-drain-delay')
  })
})
