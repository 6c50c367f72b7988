import { readFileSync } from 'node:fs'
import { createRequire } from 'node:module'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { Ajv } from 'ajv'
import addFormats from 'ajv-formats'
import { describe, test } from 'vitest'
import { MAX_STDIN_BYTES } from '../../src/check/files/repository.js'
import { deployment, lameduck, sleepFor } from './command.js'
import { folderOf } from './support.js'

const CLEAN = deployment({ container: [sleepFor(9)] })
const OVERRUN = deployment({ container: [sleepFor(60)] })
const WARNED = `${CLEAN}---
apiVersion: v1
kind: Service
metadata: { name: api }
spec: { selector: { app: api }, ports: [{ port: 80 }] }
`
const BROKEN = `${CLEAN}---\n${OVERRUN.replace('Deployment', 'Deployment\u00a0')}`
const CHART = {
  'chart/Chart.yaml': 'apiVersion: v2\nname: api\n',
  'chart/templates/api.yaml': deployment({ grace: '{{ .Values.grace }}' }),
}

describe.concurrent('lameduck check', () => {
  test.for([
    ['a clean workload', CLEAN, [], 0],
    ['an error', OVERRUN, [], 1],
    ['an ignored error', OVERRUN, ['--ignore', 'prestop-exceeds-grace'], 0],
    ['a warning', WARNED, [], 0],
    ['a warning under --strict', WARNED, ['--strict'], 1],
    ['a broken document beside a clean one', BROKEN, [], 0],
    ['a broken document under --strict', BROKEN, ['--strict'], 1],
    ['a template under --strict', `${CLEAN}---\n${deployment({ grace: '{{ .Values.grace }}' })}`, ['--strict'], 1],
    ['nothing that it knows', 'colour: blue', [], 2],
  ])('has the right exit code for %s', async ([, manifest, flags, code], t) => {
    t.expect(await lameduck(folderOf(t, { 'api.yaml': manifest }), ['check', ...flags])).toMatchObject({ code })
  })

  test.for([
    [['--ignore', 'shell'], '', 'Give one of: budget-exceeds-grace'],
    [['missing'], '', 'no file or folder missing'],
    [['--sarif', 'api.yaml/out.sarif'], '', 'Cannot write the report'],
    [['-'], '', 'Standard input is empty'],
    [['-'], Buffer.alloc(MAX_STDIN_BYTES + 1), 'larger than 16 MiB'],
  ])('refuses %j with a reason', async ([args, stdin, reason], t) => {
    const { code, stderr } = await lameduck(folderOf(t, { 'api.yaml': CLEAN }), ['check', ...args], { stdin })
    t.expect([code, stderr]).toEqual([2, t.expect.stringContaining(reason)])
  })

  test.for([
    ['task.json', '{ "containerDefinitions": [] }', 2],
    ['Dockerfile', 'FROM node', 2],
    ['action.json', '{ "runs": { "using": "node20" } }', 2],
    ['other.sarif', '{ "runs": [{ "tool": { "driver": { "name": "CodeQL" } } }] }', 2],
    ['earlier.json', '{ "runs": [] }', 0],
  ])('--sarif overwrites %s only if it is a report', async ([name, content, code], t) => {
    const folder = folderOf(t, { 'api.yaml': CLEAN, [name]: content })
    t.expect(await lameduck(folder, ['check', '--sarif', name])).toMatchObject({ code })
    t.expect(readFileSync(join(folder, name), 'utf8') === content).toBe(code === 2)
  })

  test('says how to render a chart, and reads the result from stdin', async (t) => {
    const folder = folderOf(t, CHART)
    const unrendered = await lameduck(folder, ['check'], { env: { PATH: '' } })
    t.expect(unrendered.code).toBe(2)
    t.expect(unrendered.stderr).toMatch(/Skipped chart\/Chart.yaml:1\n.*helm template .\/chart \| lameduck check -/)
    const rendered = await lameduck(folder, ['check', '-'], { stdin: OVERRUN })
    t.expect([rendered.code, rendered.stdout]).toEqual([1, t.expect.stringContaining('<stdin>:12')])
  })

  test('draws the timeline to scale, with the origin of each number', async (t) => {
    const files = { 'a.yaml': CLEAN, 'b.yaml': OVERRUN, 'compose.yaml': 'services: { web: { image: web } }' }
    const { stdout } = await lameduck(folderOf(t, files), ['check', '--verbose'])
    t.expect(stdout).toMatch(/ █{8}·{32}│ +9s of 45s\n.*9s +a.yaml:12\n.*45s +a.yaml:8/)
    t.expect(stdout).toMatch(/ █{30}│█{10} +60s of 45s, 15s over/)
    t.expect(stdout).toMatch(/grace period +10s .*default/)
    t.expect(stdout.split('error prestop-exceeds-grace')).toHaveLength(2)
    t.expect(stdout).toMatch(/Deployment, b.yaml.*error prestop-exceeds-grace at b.yaml:12.*Fix: /s)
  })

  test('starts with a summary in a large repository, and gives a clean workload one line', async (t) => {
    const clean = Array.from({ length: 20 }, (_, index) => deployment({ name: `clean${index}` }))
    const { stdout } = await lameduck(folderOf(t, { 'all.yaml': [...clean, OVERRUN].join('---\n') }), ['check'])
    t.expect(stdout).toMatch(/^Checked 21 workloads: 1 error, 0 warnings.\n +1 +error +prestop-exceeds-grace\n\napi /)
    t.expect(stdout).toMatch(/clean7.*\n.*clean8/)
  })

  test('names every workload that a shared finding applies to', async (t) => {
    const files = {
      'compose.yaml': 'services: { one: { build: . }, two: { build: . } }',
      Dockerfile: 'FROM node:22\nCMD node migrate.js && node server.js; echo done\n',
    }
    const { stdout } = await lameduck(folderOf(t, files), ['check'])
    t.expect(stdout).toMatch(/one \(Compose.*shell-form at Dockerfile:2.*Also affects: two/s)
  })

  test('lets no name steer the terminal', async (t) => {
    const files = { 'a\x1b[2J.yaml': deployment({ name: '"a\\e]0;x\\a\\e[2J\\u202eb"', container: [sleepFor(60)] }) }
    const { stdout } = await lameduck(folderOf(t, files), ['check'])
    t.expect(stdout).toContain('prestop-exceeds-grace')
    t.expect(stdout).not.toMatch(/(?!\n)[\p{Control}\p{Bidi_Control}]/u)
  })

  test('gives seconds in JSON, null for what is unknown or unlimited, and no Dockerfile as a workload', async (t) => {
    const files = {
      'a.yaml': OVERRUN,
      'b.yaml': deployment({ name: 'vague', grace: '$GRACE' }),
      'c.service': '[Service]\nExecStart=/usr/bin/node app.js\nTimeoutStopSec=infinity\n',
      // A lone Dockerfile would be taken for the Deployments' image.
      'tools/lint/Dockerfile': 'FROM python:3\nCMD ["python", "lint.py"]\n',
      'tools/seed/Dockerfile': 'FROM python:3\nCMD ["python", "seed.py"]\n',
    }
    const { stdout } = await lameduck(folderOf(t, files), ['check', '--json'])
    const { summary, workloads, findings } = JSON.parse(stdout)
    t.expect(summary).toMatchObject({ workloads: 3, dockerfiles: 2 })
    t.expect(workloads).toMatchObject([
      { name: 'api', file: 'a.yaml', graceSeconds: 45, preStopSeconds: 60, appShutdownSeconds: null },
      { name: 'vague', graceSeconds: null, preStopSeconds: 0 },
      { file: 'c.service', graceSeconds: null, preStopSeconds: null },
    ])
    const text = t.expect.any(String)
    t.expect(findings).toMatchObject([
      { rule: 'prestop-exceeds-grace', severity: 'error', file: 'a.yaml', line: 12, message: text, fix: text },
    ])
  })

  test('writes SARIF that the schema accepts', async (t) => {
    const folder = folderOf(t, { ...CHART, 'my apps/é#1.yaml': OVERRUN })
    await lameduck(folder, ['check', '.', '-', '--sarif', 'out/check.sarif'], { stdin: OVERRUN })
    const log = JSON.parse(readFileSync(join(folder, 'out/check.sarif'), 'utf8'))
    // These two keywords are all that marks the schema as draft 4, which Ajv 8 does not load.
    const {
      $schema: _draft,
      id: _id,
      ...schema
    } = createRequire(import.meta.url)('@microsoft/jest-sarif/lib/schemas/sarif-2.1.0-rtm.5.json')
    const validate = addFormats(new Ajv({ strict: false, unicodeRegExp: false })).compile(schema)
    t.expect(validate({ ...log, runs: [{}] })).toBe(false)
    validate(log)
    t.expect(validate.errors).toBeNull()
    t.expect(log.runs[0].results.map(({ locations }) => locations[0].physicalLocation)).toContainEqual({
      artifactLocation: { uri: 'my%20apps/%C3%A9%231.yaml' },
      region: { startLine: 12 },
    })
    t.expect(log.runs[0].invocations[0].toolExecutionNotifications).toHaveLength(1)
  })
})

describe.concurrent('lameduck drill --from', () => {
  const SERVER = fileURLToPath(new URL('../../examples/lameduck-server.js', import.meta.url))
  const API = deployment({
    grace: '20',
    container: [
      sleepFor(1),
      'readinessProbe: { httpGet: { path: /health/ready, port: 80 } }',
      'livenessProbe: { httpGet: { path: health/live, port: 80 } }',
      'env: [{ name: LAMEDUCK_DRAIN_DELAY, value: 123ms }, { name: OTHER, value: kept-out }]',
    ],
  })
  const FILES = {
    'api.yaml': API,
    'vague.yaml': deployment({ name: 'vague', grace: '$GRACE' }),
    'unit.service': '[Service]\nExecStart=/usr/bin/node app.js\nKillSignal=SIGQUIT\n',
  }
  const PRINT_ENV = ['--', 'sh', '-c', 'echo "got <$LAMEDUCK_DRAIN_DELAY> <$OTHER>"; exit 1']

  test('rehearses what the manifest says, except where a flag is given', async (t) => {
    const flags = '--from . --workload api --grace 9s --replicas 1 --lag 100ms --warm-up 200ms --rate 20 --json'
    const { stdout } = await lameduck(folderOf(t, FILES), [
      'drill',
      ...flags.split(' '),
      '--',
      process.execPath,
      SERVER,
    ])
    t.expect(JSON.parse(stdout).setup).toMatchObject({
      platform: 'kubernetes',
      grace: 9000,
      preStop: 1000,
      ready: '/health/ready',
      live: '/health/live',
    })
  })

  test.for([
    [{}, 'got <123ms> <>'],
    [{ LAMEDUCK_DRAIN_DELAY: '1s' }, 'got <1s> <>'],
  ])("passes on lameduck's variables alone, under those in %j", async ([env, output], t) => {
    const { stderr } = await lameduck(folderOf(t, FILES), ['drill', '--from', 'api.yaml', ...PRINT_ENV], { env })
    t.expect(stderr).toContain(output)
  })

  test.for([
    ['--from .', /3 workloads. Choose one with --workload.*\n +api \(api.yaml:\d+\)/],
    ['--from . --workload web', /--workload is "web". Give one of/],
    ['--workload api', /--workload needs --from/],
    ['--from vague.yaml', /grace period is unknown .*vague.yaml:8.*Give --grace/],
    ['--from vague.yaml --grace 5s', /: --platform kubernetes\n/],
    ['--from unit.service', /Give --platform compose/],
    ['--from unit.service --platform compose', /--signal SIGQUIT\nNot rehearsed: the signal to every process/],
    ['--from api.yaml --platform ecs', /: --grace 20s --ready/],
    ['--from api.yaml --kill 1', /--grace 20s --ready/],
  ])('explains itself for %s', async ([flags, message], t) => {
    const { stderr } = await lameduck(folderOf(t, FILES), ['drill', ...flags.split(' '), ...PRINT_ENV])
    t.expect(stderr).toMatch(message)
  })
})
