import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { stripVTControlCharacters } from 'node:util'
import { afterEach, beforeAll, describe, expect, test, vi } from 'vitest'
import { CannotRun } from '../../src/drill/errors.js'
import { htmlReport } from '../../src/drill/reports/html.js'
import { jsonReport } from '../../src/drill/reports/json.js'
import { junitReport } from '../../src/drill/reports/junit.js'
import { createProgress } from '../../src/drill/reports/progress.js'
import { describeCannotRun, terminalReport } from '../../src/drill/reports/terminal.js'
import { lameduck, quickDrill, scratchFolder } from './support.js'

const CONTROLS = '\x1b[2J\x1b]0;title\x07\x00\b\x9b\x7f\u202e'
const CONTROL = /(?!\n)[\p{Control}\p{Bidi_Control}]/u

/** It has no handler for SIGTERM, and logs what it is sent. */
const CARELESS = `
  console.log(${JSON.stringify(`${CONTROLS} booted`)})
  require('node:http').createServer(({ headers }, response) => {
    if (headers.authorization) console.log('saw', headers.authorization, 'and', headers['x-api-key'])
    setTimeout(() => response.end('ok'), 50)
  }).listen(process.env.PORT)`

let failing
beforeAll(async () => {
  failing = await quickDrill({ command: [process.execPath, '-e', CARELESS], warmUp: 1000, lag: 1000 })
})

afterEach(() => void vi.unstubAllEnvs())

function stream(properties = {}, env = {}) {
  for (const [name, value] of Object.entries({ NO_COLOR: '', FORCE_COLOR: '', TERM: 'xterm', ...env })) {
    vi.stubEnv(name, value)
  }
  const fake = { text: '', write: (text) => (fake.text += text), ...properties }
  return fake as typeof fake & NodeJS.WriteStream
}

const changed = (result, timeline = {}) => ({ ...failing, ...result, timeline: { ...failing.timeline, ...timeline } })

/** Evenly spread over the load's ten seconds. */
function requests(count: number, fails: (sentAt: number) => boolean) {
  const [first] = failing.timeline.requests
  return {
    load: { began: 0, ended: 10_000, late: 0, skipped: 0, stalls: [] },
    requests: {
      *[Symbol.iterator]() {
        for (let index = 0; index < count; index++) {
          const sentAt = (index * 10_000) / count
          const [ending, status] = fails(sentAt) ? ['refused', 0] : ['answered', 200]
          yield { ...first, sentAt, endedAt: sentAt + 20, ending, status }
        }
      },
    },
  }
}

const live = () =>
  changed(
    { stops: [], setup: { ...failing.setup, mode: 'live', url: 'http://127.0.0.1:1', deploy: 'redeploy' } },
    {
      ...requests(200, (sentAt) => sentAt >= 3000 && sentAt < 3500),
      replicas: [],
      deploy: { began: 2000, ended: 6000, output: 'rolled out' },
    },
  )

function crashed() {
  const [replica] = failing.timeline.replicas
  const none = { count: 0, examples: [] }
  const orders = { command: 'cat orders', present: 8, foreignLines: 0, duplicated: none }
  const commands = [{ ...orders, lost: { count: 2, examples: ['id-7', 'id-9'] } }]
  const effects = { acknowledged: 10, lost: 2, duplicated: 0 }
  const crashes = [300, 900, 100, undefined].map((recoveredAfter) => ({ replica, inFlight: 2, recoveredAfter }))
  return changed({ stops: [], crashes, effects }, { effects: { ...effects, commands, settledAt: 0 } })
}

describe('the terminal report', () => {
  test('gives the verdict, the stop against the grace period, each fix and the last output', () => {
    const text = terminalReport(failing, stream())
    expect(text).toMatch(new RegExp(`^FAIL: lost ${failing.requests.failed} of ${failing.requests.sent} requests`))
    expect(text).toMatch(/p99 before.*Replica 1 ended by SIGTERM.*last request in.*exit.*SIGKILL due +\+30s +━{40}/s)
    expect(failing.findings).not.toEqual([])
    for (const { fix } of failing.findings) expect(text.replace(/\s/g, '')).toContain(fix.replace(/\s/g, ''))
    expect(text).toMatch(/Last output of replica 1\n {2}\| .*booted/)
  })

  test('has colour on a terminal only, and none with NO_COLOR, whatever the service printed', () => {
    expect(terminalReport(failing, stream({ isTTY: true }))).toContain('\x1b[31m')
    expect(terminalReport(failing, stream())).not.toMatch(CONTROL)
    expect(terminalReport(failing, stream({ isTTY: true }, { NO_COLOR: '1' }))).not.toMatch(CONTROL)
  })

  test('fits 40 columns', () => {
    for (const result of [failing, live(), crashed()]) {
      const text = stripVTControlCharacters(terminalReport(result, stream({ isTTY: true, columns: 40 })))
      expect(text.split('\n').filter((line) => line.length > 40)).toEqual([])
    }
  })

  test('times the failures of a live URL from the start of the deploy', () => {
    expect(terminalReport(live(), stream())).toMatch(/took 4s.* 0ms +20 +0 +20ms.*\+1s +10 +10 +20ms.*rolled out/s)
  })

  test('gives the time to recover from crashes, and examples of lost ids', () => {
    expect(terminalReport(crashed(), stream())).toMatch(
      /4 SIGKILLs, with 8 requests in flight.*median 300ms, longest 900ms.*After 1 of.*cat orders.*2 lost: id-7, id-9/s,
    )
  })

  test('of a drill that could not run quotes the output without its control characters', () => {
    const text = describeCannotRun(new CannotRun('It exited.', `${CONTROLS} no database\n`))
    expect(text).toMatch(/could not run\. It exited\..*\| .*no database$/s)
    expect(text).not.toMatch(CONTROL)
  })
})

describe('progress', () => {
  const counts = { elapsed: 1500, sent: 30, failed: 2 }

  test('keeps one status line under the steps on a terminal, and erases it at the end', () => {
    const terminal = stream({ isTTY: true }, { NO_COLOR: '1' })
    const progress = createProgress(terminal, failing.setup)
    progress.tick(counts)
    progress.step('signalled', failing.timeline.replicas[0])
    const shown = () => terminal.text.split('\n').map((line) => line.split('\r\x1b[2K').at(-1))
    expect(shown().slice(-2)).toEqual([
      expect.stringMatching(/s {2}replica 1 {2}sent SIGTERM$/),
      '   1.5s  30 sent, 2 failed',
    ])
    progress.end()
    expect(shown().join()).not.toContain('30 sent')
  })

  test('in a pipe has no status line, and stays short for 1,000 kills', () => {
    const pipe = stream()
    const progress = createProgress(pipe, { ...failing.setup, mode: 'crash', kills: 1000 })
    for (let id = 1; id <= 1000; id++) {
      const replica = { ...failing.timeline.replicas[0], id, at: {} }
      for (const step of ['started', 'ready', 'crashed', 'exited'] as const) {
        replica.at[step] = id
        progress.step(step, replica)
      }
      progress.tick(counts)
    }
    expect(pipe.text).toContain('sent SIGKILL (1000 of 1000)')
    expect(pipe.text).not.toMatch(CONTROL)
    expect(pipe.text.split('\n').length).toBeLessThan(40)
  })
})

test('JSON has the documented fields, and a series that adds up to the counts', () => {
  const report = JSON.parse(jsonReport(failing))
  const { sent, ok, failed } = failing.requests
  expect(report).toMatchObject({
    verdict: 'fail',
    requests: { sent, ok, failed },
    effects: { acknowledged: 0, lost: 0, duplicated: 0 },
    findings: failing.findings.map(({ id, severity, message, fix }) => ({ id, severity, message, fix })),
    deploy: null,
  })
  const sum = (key) => report.series.intervals.reduce((total, interval) => total + interval[key], 0)
  expect([sum('ok'), sum('failed')]).toEqual([ok, failed])
})

test.for([
  ['pass', 'failures="0" errors="0"'],
  ['fail', 'failures="1" errors="0"'],
  ['inconclusive', 'failures="0" errors="1"'],
])('JUnit counts the verdict %s as %s', ([verdict, counts]) => {
  expect(junitReport(changed({ verdict, findings: [], unproven: ['Too few requests.'] }))).toContain(counts)
})

test('every report stays small for a million requests and 1,000 replicas, and keeps the one to blame', () => {
  const [stop] = failing.stops
  const replicas = Array.from({ length: 1000 }, (_, index) => {
    return { ...stop.replica, id: index + 1, output: `${'chatter '.repeat(2000)}\nfrom ${index + 1}!` }
  })
  const findings = [{ ...failing.findings[0], evidence: [{ replica: 777, count: 1 }] }]
  const result = changed(
    { findings, stops: replicas.map((replica) => ({ ...stop, replica })) },
    { replicas, ...requests(1_000_000, (sentAt) => sentAt === 5000) },
  )
  for (const text of [terminalReport(result, stream()), jsonReport(result), junitReport(result), htmlReport(result)]) {
    expect(text.length).toBeLessThan(150_000)
    expect(text).toContain('from 777!')
  }
})

test('header values appear in no report, even when the service prints them', async (context) => {
  const folder = scratchFolder(context)
  const [junit, html] = [join(folder, 'drill.xml'), join(folder, 'drill.html')]
  const flags = ['--header', 'Authorization: Bearer sesame-4711', '--header', 'X-Api-Key: a<b&"sesame"', '--lag', '1s']
  const drill = (...more) =>
    lameduck(['drill', '--replicas=1', '--rate=50', ...flags, ...more, '--', process.execPath, '-e', CARELESS]).finished
  const [plain, json] = await Promise.all([drill(), drill('--json', '--junit', junit, '--html', html)])
  expect(JSON.parse(json.stdout).setup.headerNames).toHaveLength(2)
  for (const report of [plain.stdout, json.stdout, readFileSync(junit, 'utf8'), readFileSync(html, 'utf8')]) {
    expect(report).toMatch(/saw .+ and /)
    expect(report).not.toContain('sesame')
  }
  expect(plain.stderr + json.stderr).not.toContain('sesame')
})
