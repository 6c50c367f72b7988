import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, test } from 'vitest'
import { runCheck } from '../../src/check/check.js'
import { jsonReport } from '../../src/check/reports/json.js'
import { deployment, lameduck, sleepFor } from './command.js'
import { folderOf } from './support.js'

const check = async (t, files) => JSON.parse(jsonReport(await runCheck({ cwd: folderOf(t, files) })))
const rulesOf = ({ findings }) => findings.map(({ rule }) => rule)
const DOCKERFILE = 'FROM scratch\nENTRYPOINT ["/api"]\n'

describe('an ignore comment', () => {
  const commented = (rest) => ({ 'api.yaml': deployment({ container: [`# lameduck-ignore${rest}`, sleepFor(60)] }) })

  test.for([':same-probe', '=same-probe', ' "same-probe"', '-next-line same-probe', ':', ' Same-Probe', ' prestop'])(
    'that ends in %j is an error, and silences nothing',
    async (rest, t) => {
      t.expect((await check(t, commented(rest))).findings).toMatchObject([
        { rule: 'bad-ignore-comment', severity: 'error', file: 'api.yaml', line: 12 },
        { rule: 'prestop-exceeds-grace' },
      ])
    },
  )

  test.for(['', ' -- a test', ': prestop-exceeds-grace', ' same-probe, prestop-exceeds-grace -- it is "fine" '])(
    'that ends in %j silences',
    async (rest, t) => {
      t.expect((await check(t, commented(rest))).summary).toMatchObject({ errors: 0, silenced: 1 })
    },
  )

  test('in another letter case is an error, and silences nothing', async (t) => {
    const files = { 'api.yaml': deployment({ container: ['# Lameduck-Ignore prestop-exceeds-grace', sleepFor(60)] }) }
    t.expect(rulesOf(await check(t, files))).toEqual(['bad-ignore-comment', 'prestop-exceeds-grace'])
  })

  test('fails the run from a linked file that has no finding', async (t) => {
    const files = { 'api.yaml': deployment(), 'api/Dockerfile': `# lameduck-ignore shell\n${DOCKERFILE}` }
    const { code, stdout } = await lameduck(folderOf(t, files), ['check'])
    t.expect([code, stdout]).toEqual([1, t.expect.stringMatching(/api\/Dockerfile:1.*names "shell"/s)])
  })
})

describe.concurrent('what was not judged', () => {
  const KNOWN = [
    'command: [node, -r, lameduck/register, server.js]',
    'env: [{ name: LAMEDUCK_GRACE_PERIOD, value: 40s }]',
  ]
  const CDK = { 'infra/cdk.json': '{ "app": "node stack.js" }' }
  const object = (apiVersion, kind, spec) => `apiVersion: ${apiVersion}\nkind: ${kind}\nspec: ${spec}\n`
  const MIXED = {
    'a.yaml': deployment({ name: 'known', container: KNOWN }),
    'b.yaml': deployment({ name: 'vague', grace: '$GRACE', container: KNOWN }),
    'c.yaml': deployment({
      name: 'hooked',
      container: [...KNOWN, 'lifecycle: { preStop: { httpGet: { port: 80 } } }'],
    }),
    'd.yaml': deployment({ name: 'bare' }),
    'e.yaml': deployment({ name: 'once' }).replace('Deployment', 'Job'),
  }

  test('JSON says what is unknown of each workload', async (t) => {
    const { summary, workloads } = await check(t, MIXED)
    t.expect(summary).toMatchObject({ workloads: 5, fullyJudged: 2 })
    t.expect(workloads.map(({ unknown }) => unknown.map(({ what }) => what))).toEqual([
      [],
      ['the grace period'],
      ["the preStop hook's length"],
      ['what is run', "the app's own timeout"],
      [],
    ])
  })

  test('the terminal report and SARIF say it too, with how to supply it', async (t) => {
    const folder = folderOf(t, MIXED)
    const { stdout } = await lameduck(folder, ['check', '--sarif', 'out.sarif'])
    for (const report of [stdout, readFileSync(join(folder, 'out.sarif'), 'utf8')])
      t.expect(report).toMatch(/Fully judged 2 of 5 workloads.*Unknown for 1 \(vague\): the grace period. Write it/s)
  })

  test.for([
    ['cdk.json', '{ "app": "node stack.js" }', 'cdk synth'],
    ['cdk8s.yaml', 'language: typescript\napp: node main.js', 'cdk8s synth'],
    ['infra/Pulumi.yaml', 'name: api\nruntime: nodejs', 'Pulumi'],
    ['copilot/api/manifest.yml', 'name: api\ntype: Backend Service', 'copilot svc package'],
    ['serverless.yml', 'service: api\nprovider:\n  name: aws', 'Serverless'],
    ['main.jsonnet', "{ apiVersion: 'apps/v1' }", 'jsonnet'],
    ['main.tf', 'resource "helm_release" "api" {}', 'Terraform'],
    ['fly.toml', 'app = "api"', 'Fly.io'],
    ['flux.yaml', object('helm.toolkit.fluxcd.io/v2', 'HelmRelease', '{}'), 'Flux'],
    ['argo.yaml', object('argoproj.io/v1alpha1', 'Application', '{ sources: [{ chart: api }] }'), 'Argo CD'],
  ])('%s is listed as skipped', async ([file, text, reason], t) => {
    t.expect((await check(t, { [file]: text })).skipped).toMatchObject([
      { kind: 'unsupported', file, reason: t.expect.stringContaining(reason) },
    ])
  })

  test('a file that only shares a name with a deployment is not listed', async (t) => {
    const { skipped } = await check(t, {
      'manifest.yml': 'type: plugin',
      'app.yaml': deployment(),
      'dashboard.jsonnet': '{ panels: [] }',
      'vendor/k.libsonnet': "{ apiVersion: 'apps/v1' }",
      'argo.yaml': object('argoproj.io/v1alpha1', 'Application', '{ source: { path: k8s } }'),
    })
    t.expect(skipped).toEqual([])
  })

  test.for([
    ['a Dockerfile alone', { Dockerfile: DOCKERFILE }, [], 0, 'Found no deployment'],
    ['a Dockerfile beside a skipped deployment', { ...CDK, Dockerfile: DOCKERFILE }, [], 2, 'not a pass'],
    [
      'a development stack beside one',
      { ...CDK, 'compose.dev.yaml': 'services: { a: { image: a } }' },
      [],
      2,
      'not a pass',
    ],
    [
      'a stock database beside one',
      { ...CDK, 'compose.yaml': 'services: { a: { image: redis } }' },
      [],
      2,
      'not a pass',
    ],
    ['a workload beside a skipped deployment', { ...CDK, 'a.yaml': deployment() }, [], 0, 'cdk synth'],
    ['the same under --strict', { ...CDK, 'a.yaml': deployment() }, ['--strict'], 1, 'cdk synth'],
  ])('has the right exit code for %s', async ([, files, flags, expected, text], t) => {
    const { code, stdout, stderr } = await lameduck(folderOf(t, files), ['check', ...flags])
    t.expect([code, stdout + stderr]).toEqual([expected, t.expect.stringContaining(text)])
  })
})

describe('a manifest with template marks', () => {
  const OVERRUN = deployment({ container: [sleepFor(60)] })

  test.for([
    ['api.yaml', 'example/api:1', '{{IMAGE}}'],
    ['api.yaml.j2', 'example/api:1', '{{ registry | default("a: b") }}/api:{{ tag }}'],
    ['api.yaml.erb', 'example/api:1', '<%= canary ? next_image : image %>'],
    ['api.yaml', 'app: api', 'app: {{ .Name }}'],
    ['api.yaml', 'app: api', `app: \${NAME}`],
  ])('is read from %s, with %s as %s', async ([file, plain, mark], t) => {
    t.expect(await check(t, { [file]: OVERRUN.replace(plain, mark) })).toMatchObject({
      findings: [{ rule: 'prestop-exceeds-grace', file, line: 12 }],
      skipped: [],
    })
  })

  test('keeps a mark in a name, matches it in a selector, and takes it for unknown in a variable', async (t) => {
    const container = ['env:', '  - name: LAMEDUCK_GRACE_PERIOD', '    value: {{ budget }}']
    const service = 'apiVersion: v1\nkind: Service\nspec: { selector: { app: {{ app }} }, ports: [{ port: 80 }] }'
    const result = await check(t, { 'a.yaml': `${deployment({ name: '{{ app }}', container })}---\n${service}` })
    t.expect(result.workloads).toMatchObject([{ name: '{{ app }}', appShutdownSeconds: null }])
    t.expect(rulesOf(result)).toEqual(['no-readiness-probe'])
  })

  test.for([
    [['lifecycle: {{ hooks }}']],
    [['lifecycle: <%= hooks %>']],
    [['{{ more }}']],
    [['  <%= more %>']],
    [['{{ key }}: 1']],
    [['<% if slow %>', sleepFor(60), '<% end %>']],
    [['{% if slow %}', sleepFor(60), '{% endif %}']],
    [['resources:', '  {{ resources }}']],
  ])('is skipped if %j could change how it stops', async ([container], t) => {
    const result = await check(t, { 'api.yaml.erb': deployment({ container }) })
    t.expect(result).toMatchObject({ workloads: [], skipped: [{ kind: 'template' }] })
  })
})

describe('a Knative service', () => {
  const service = (metadata, timeout = '') => ({
    'service.yaml': `apiVersion: serving.knative.dev/v1
kind: Service
metadata: { name: api, ${metadata} }
spec:
  template:
    spec:
      ${timeout}
      containers:
        - image: example/api
          env: [{ name: LAMEDUCK_GRACE_PERIOD, value: 25s }]
`,
  })
  const CLOUD_RUN = 'annotations: { run.googleapis.com/ingress: all }'

  test.for([
    ['by default', service(''), 300, []],
    ['with a long timeout', service('', 'timeoutSeconds: 600'), 600, []],
    ['with a short timeout', service('', 'timeoutSeconds: 20'), 20, ['Set timeoutSeconds: 25']],
    ['on Cloud Run', service(CLOUD_RUN, 'timeoutSeconds: 600'), 10, ['Cloud Run allows no more']],
  ])('has the right grace period and fix %s', async ([, files, graceSeconds, fixes], t) => {
    t.expect(await check(t, files)).toMatchObject({
      workloads: [{ name: 'api', graceSeconds }],
      findings: fixes.map((fix) => ({ fix: t.expect.stringContaining(fix) })),
    })
  })

  test("on Cloud Run gives the preload that platform's budget", async (t) => {
    const text = service(CLOUD_RUN)['service.yaml'].replace(
      /env: .*/,
      'command: [node, --import, lameduck/register, a.js]',
    )
    t.expect(await check(t, { 'a.yaml': text })).toMatchObject({
      workloads: [{ appShutdownSeconds: 10 }],
      findings: [],
    })
  })
})

test('a public image is not said to lack a Dockerfile, and a Compose file for EC2 counts beside a skipped deployment', async (t) => {
  const cwd = folderOf(t, {
    'cdk.json': '{ "app": "node app.js" }',
    'compose.ec2.yaml': 'services: { db: { image: postgres } }',
  })
  const { code, stdout } = await lameduck(cwd, ['check'])
  t.expect(stdout).toMatch(/Skipped.*how its public image stops/is)
  t.expect(stdout).not.toContain('Dockerfile')
  t.expect(code).toBe(0)
})
