import { readFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { runCheck } from '../../src/check/check.js'
import { RULES } from '../../src/check/rules/index.js'
import { deployment, lameduck, sleepFor } from './command.js'
import { folderOf } from './support.js'

const MANUAL = readFileSync(new URL('../../docs/rules.md', import.meta.url), 'utf8')
const SOUND_POD = `terminationGracePeriodSeconds: 45
containers:
  - name: shop
    image: example/shop
    ports: [{ containerPort: 8080 }]
    readinessProbe: { tcpSocket: { port: 8080 } }
    ${sleepFor(5)}`
const POM = `<project><parent><artifactId>spring-boot-starter-parent</artifactId><version>3.4.1</version></parent>
  <artifactId>shop</artifactId></project>`

const indent = (text, columns) => text.replace(/^/gm, ' '.repeat(columns))
const head = (apiVersion, kind) => `apiVersion: ${apiVersion}\nkind: ${kind}\nmetadata:\n  name: shop\n`

/** One side of a diff, with the rest of a repository around the parts that it shows. */
function filesOf(diff, otherSide) {
  const lines = diff.split('\n').filter((line) => !line.startsWith(otherSide))
  const parts = lines
    .map((line) => line.slice(1))
    .join('\n')
    .matchAll(/^# (.+)\n((?:(?!# ).*\n)*)/gm)
  const {
    'Ingress annotations': annotations,
    'Pod spec': pod = annotations && SOUND_POD,
    'application.properties': properties,
    ...files
  } = Object.fromEntries([...parts].map(([, name, text]) => [name, text]))
  if (pod) {
    const template = `spec:\n  template:\n    metadata: { labels: { app: shop } }\n    spec:\n${indent(pod, 6)}`
    files['deployment.yaml'] = head('apps/v1', 'Deployment') + template
  }
  if (pod?.includes('containerPort')) {
    files['service.yaml'] = `${head('v1', 'Service')}spec: { selector: { app: shop }, ports: [{ port: 8080 }] }`
  }
  if (annotations) {
    const spec = 'spec: { ingressClassName: alb, defaultBackend: { service: { name: shop, port: { number: 8080 } } } }'
    files['ingress.yaml'] =
      `${head('networking.k8s.io/v1', 'Ingress')}  annotations:\n${indent(annotations, 4)}\n${spec}`
  }
  if (properties) Object.assign(files, { 'pom.xml': POM, 'src/main/resources/application.properties': properties })
  if (files.Dockerfile) files['compose.yaml'] ??= 'services: { shop: { build: ., ports: [8080] } }'
  return files
}

test.for(RULES.map(({ id }) => id))(
  "the manual's change for %s clears it, and raises no other finding",
  async (id, t) => {
    const section = MANUAL.split(/^## /m).find((each) => each.startsWith(`${id}\n`)) ?? ''
    const [, diff = ''] = /```diff\n(.*?)```/s.exec(section) ?? []
    expect(diff, `docs/rules.md needs a section "## ${id}" with a diff`).not.toBe('')
    const before = await runCheck({ cwd: folderOf(t, filesOf(diff, '+')) })
    const after = await runCheck({ cwd: folderOf(t, filesOf(diff, '-')) })
    expect(before.findings.map(({ rule }) => rule)).toEqual([id])
    expect(after).toMatchObject({ findings: [], skipped: [], workloads: { length: 1 } })

    // The change follows the fix to the letter: each number that it adds is one that the fix gives.
    const numbersIn = (text) => text.match(/\d+/g) ?? []
    const [plus, minus] = [/^\+.*/gm, /^-.*/gm].map((side) => numbersIn(diff.match(side)?.join() ?? ''))
    const added = plus.filter((number) => !minus.includes(number))
    expect(numbersIn(before.findings[0].fix)).toEqual(expect.arrayContaining(added))
  },
)

/** A Node service that `fix` is applied to, word for word. It has no handler of SIGTERM unless `source` gives one. */
function nodeService({ grace = 30, sleep = 0, proxySleep = 0, isCompose = false, source = 'serve()' }, fix = '') {
  const preloads = fix.includes('node --import lameduck/register')
  const [, period] = /set LAMEDUCK_GRACE_PERIOD to (\w+)\./.exec(fix) ?? []
  const seconds = Number(/set (?:terminationGracePeriodSeconds|stop_grace_period): (\d+)/.exec(fix)?.[1] ?? grace)
  const hook = (seconds) => seconds && { lifecycle: { preStop: { sleep: { seconds } } } }
  const shop = { name: 'shop', image: 'example/shop', readinessProbe: { tcpSocket: { port: 8080 } }, ...hook(sleep) }
  const proxies = proxySleep ? [{ name: 'envoy', image: 'envoyproxy/envoy:v1.31.0', ...hook(proxySleep) }] : []
  const containers = fix.includes('Move envoy to initContainers with restartPolicy: Always')
    ? { containers: [shop], initContainers: proxies.map((proxy) => ({ ...proxy, restartPolicy: 'Always' })) }
    : { containers: [shop, ...proxies] }
  const spec = { terminationGracePeriodSeconds: seconds, ...containers }
  const template = JSON.stringify({ metadata: { labels: { app: 'shop' } }, spec })
  const command = JSON.stringify(['node', ...(preloads ? ['--import', 'lameduck/register'] : []), 'a.js'])
  return {
    'shop/Dockerfile': `FROM node:22\nCOPY . .\n${period ? `ENV LAMEDUCK_GRACE_PERIOD=${period}` : ''}\nCMD ${command}`,
    'shop/package.json': JSON.stringify({ name: 'shop', dependencies: preloads ? { lameduck: '*' } : {} }),
    'shop/a.js': source,
    ...(isCompose
      ? { 'compose.yaml': `services: { shop: { build: shop, stop_grace_period: ${seconds}s } }` }
      : {
          'deployment.yaml': `${head('apps/v1', 'Deployment')}spec: { template: ${template} }`,
          'service.yaml': `${head('v1', 'Service')}spec: { selector: { app: shop }, ports: [{ port: 8080 }] }`,
        }),
  }
}

test.for([
  ['no-signal-handler', { sleep: 5 }],
  ['no-signal-handler', { sleep: 5, grace: 35 }],
  ['no-signal-handler', { sleep: 5, grace: 8 }],
  ['no-signal-handler', { sleep: 5, grace: 120 }],
  ['no-signal-handler', { sleep: 5, proxySleep: 10 }],
  ['no-signal-handler', { isCompose: true, grace: 3 }],
  ['no-signal-handler', { isCompose: true, grace: 60 }],
  ['no-drain-delay', { grace: 20, source: "process.on('SIGTERM', stop)" }],
])('the preload, added as %s says, leaves no finding with %j', async ([id, options], t) => {
  const before = await runCheck({ cwd: folderOf(t, nodeService(options)) })
  expect(before.findings.map(({ rule }) => rule)).toEqual([id])
  const after = await runCheck({ cwd: folderOf(t, nodeService(options, before.findings[0].fix)) })
  expect(after.findings.map(({ rule }) => rule)).toEqual([])
})

test("the report and SARIF name the rule's section", async (t) => {
  const folder = folderOf(t, { 'api.yaml': deployment({ container: [sleepFor(60)] }) })
  const { stdout } = await lameduck(folder, ['check', '--sarif', 'out.sarif'])
  const { rules } = JSON.parse(readFileSync(`${folder}/out.sarif`, 'utf8')).runs[0].tool.driver
  expect(stdout).toContain('docs/rules.md#prestop-exceeds-grace')
  expect(rules.find(({ id }) => id === 'same-probe').help.text).toContain('docs/rules.md#same-probe')
})
