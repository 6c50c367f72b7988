import { expect, test } from 'vitest'
import { runCheck } from '../../src/check/check.js'
import { deployment, sleepFor } from './command.js'
import { folderOf } from './support.js'

const findingsOf = async (t, files) => (await runCheck({ cwd: folderOf(t, files) })).findings
const named = async (t, files) => (await findingsOf(t, files)).map(({ severity, rule }) => `${severity} ${rule}`)

const DOCKERFILE = 'FROM node:22 AS dev\nCMD node migrate.js && node a.js\nFROM dev AS test\nFROM dev\n'
const stack = (service, file = 'compose.yaml') => ({ [file]: `services:\n  web: ${service}\n`, Dockerfile: DOCKERFILE })
const inShell = (script) => ({
  'api.yaml': deployment({ container: [`command: [sh, -c, "${script}"]`] }).replace('example/api:1', 'debian:12'),
})
const RUNSERVER = 'sh -c "python manage.py runserver"'
const overlays = (...names) => ({
  'base/api.yaml': deployment({ container: [sleepFor(60)] }),
  'base/kustomization.yaml': 'resources: [api.yaml]',
  ...Object.fromEntries(names.map((name) => [`overlays/${name}/kustomization.yaml`, 'resources: [../../base]'])),
})

test.for([
  ['a production stack', stack('{ build: ., volumes: ["./data:/data"] }'), ['error shell-form']],
  ['a development target', stack('{ build: { context: ., target: dev } }'), ['warning shell-form']],
  ['mounted source', stack('{ build: ., volumes: ["./src:/app/src"] }'), ['warning shell-form']],
  ['a development file', stack('{ build: . }', 'compose.dev.yaml'), ['warning shell-form']],
  [
    'a development folder',
    { 'dev/a.yaml': deployment({ container: [sleepFor(60)] }) },
    ['warning prestop-exceeds-grace'],
  ],
  [
    'a product named dev',
    { 'dev-portal/a.yaml': deployment({ container: [sleepFor(60)] }) },
    ['error prestop-exceeds-grace'],
  ],
  ['a file named local', stack('{ build: . }', 'local.yml'), ['warning shell-form']],
  ['a file for debugging', stack('{ build: . }', 'compose.debug.api.yml'), ['warning shell-form']],
  ['a development server', stack(`{ build: ., ports: [80], command: ${RUNSERVER} }`), ['warning shell-form']],
  [
    'a development server in production',
    stack(`{ build: ., ports: [80], command: ${RUNSERVER} }`, 'compose.prod.yml'),
    ['error shell-form'],
  ],
  ['a development overlay', overlays('dev'), ['warning prestop-exceeds-grace']],
  ['two overlays with one fault', overlays('prod', 'dev'), ['error prestop-exceeds-grace']],
  ['the same in the other order', overlays('dev', 'live'), ['error prestop-exceeds-grace']],
  ['a migration', inShell('python manage.py check && python manage.py migrate --noinput'), []],
  ['a Rails migration', inShell('cd /app && bundle exec rails db:migrate'), []],
  ['a server after a migration', inShell('python manage.py migrate && python serve.py'), ['error shell-form']],
  ['a test file', stack('{ build: . }', 'compose.test.yaml'), []],
  ['a test target', stack('{ build: { context: ., target: test } }'), []],
  ['a test command', stack('{ build: ., command: sh -c "node seed.js && npm test" }'), []],
  ['a load generator', { 'compose.yaml': 'services: { loadgenerator: { build: . } }', Dockerfile: DOCKERFILE }, []],
  ['a one-shot service', stack('{ build: ., restart: "no" }'), []],
  ['a server that is not restarted', stack('{ build: ., restart: "no", ports: [80] }'), ['error shell-form']],
  ['an idle loop', inShell('while true; do date; sleep 9; done'), []],
  ['a loop with work', inShell('while :; do node work.js; sleep 9; done'), ['error shell-form']],
])('the findings of %s', async ([, files, expected], t) => {
  expect(await named(t, files)).toEqual(expected)
})

test.for([
  ['a server', 30, 30, 'warning'],
  ['a server', 30, 40, 'error'],
  ['a server', 10, 10, 'error'],
  ['a worker', 30, 30, 'error'],
])(
  '%s with a grace period of %i s that sleeps for %i s gets a finding of level %s',
  async ([kind, grace, sleep, level], t) => {
    const service =
      'apiVersion: v1\nkind: Service\nmetadata: { name: api }\nspec: { selector: { app: api }, ports: [{ port: 80 }] }'
    const files = {
      'api.yaml': deployment({ grace, container: [sleepFor(sleep)] }),
      'service.yaml': kind === 'a server' ? service : '',
    }
    expect(await named(t, files)).toContain(`${level} prestop-exceeds-grace`)
  },
)

test.for([
  ['sidecar.istio.io/inject: "true"', []],
  ['istio.io/rev: 1-27-1', []],
  ['istio.io/rev: 1-26-4', ['warning sidecar-stops-first']],
])("Istio's proxy, with the label %s", async ([label, expected], t) => {
  const manifest = deployment({ container: [sleepFor(10)] }).replace('app: api', label)
  expect(await named(t, { 'api.yaml': manifest })).toEqual(expected)
})

const boot = (version, service, files = {}, dependency = 'spring-boot-starter-web') => ({
  'compose.yaml': `services:\n  shop: { build: shop, stop_grace_period: 35s, ${service} }\n`,
  'shop/pom.xml': `<project><parent><artifactId>spring-boot-starter-parent</artifactId><version>${version}</version></parent>
    <dependencies><dependency><artifactId>${dependency}</artifactId></dependency></dependencies></project>`,
  'shop/src/main/resources/application.properties': 'spring.application.name=shop\n',
  ...files,
})
const from = (location) => `environment: { SPRING_CONFIG_LOCATION: "${location}" }`

test.for([
  ['a named file', `${from('file:/etc/shop/application.yml')}, volumes: ["./ops:/etc/shop:ro"]`],
  ['a named folder', `${from('/etc/shop/')}, volumes: [{ type: bind, source: ./ops, target: /etc/shop }]`],
  ['a file under another name', `${from('file:/shop.yml')}, volumes: ["./ops/application.yml:/shop.yml"]`],
  ['the default folder', 'volumes: ["./ops:/app/config"]'],
])("Spring's settings are read from a mount: %s", async ([, service], t) => {
  const files = boot('3.1.0', service, { 'ops/application.yml': 'server.shutdown: immediate' })
  expect(await findingsOf(t, files)).toMatchObject([{ rule: 'graceful-off', file: 'ops/application.yml' }])
})

test("Spring's defaults are not assumed beside settings that cannot be seen", async (t) => {
  expect(await named(t, boot('3.1.0', ''))).toEqual(['warning graceful-off'])
  expect(await named(t, boot('3.1.0', from('file:/secrets/shop.yml')))).toEqual([])
})

test.for([
  ['SqsTemplate queue;', []],
  ['@SqsListener("orders") void take() {}', ['warning budget-exceeds-grace']],
])('the waits of SQS count only with a listener: %s', async ([code, expected], t) => {
  const source = { 'shop/src/main/java/Queue.java': `class Queue { ${code} }` }
  expect(await named(t, boot('3.4.0', '', source, 'spring-cloud-aws-starter-sqs'))).toEqual(expected)
})

test('Spring Boot 2.2 is told to upgrade, whatever it sets', async (t) => {
  const findings = await findingsOf(t, boot('2.2.13', 'environment: { SERVER_SHUTDOWN: graceful }'))
  expect(findings).toMatchObject([{ rule: 'graceful-off', fix: expect.stringContaining('Upgrade to Spring Boot 2.3') }])
})

test('a line that one workload surely uses, and another only by a guess, is one error', async (t) => {
  const findings = await findingsOf(t, {
    'a.yaml': deployment({ name: 'guessed' }).replace('example/api', 'example/api-service'),
    'b.yaml': deployment({ name: 'certain' }),
    'api/Dockerfile': DOCKERFILE,
  })
  expect(findings).toMatchObject([{ severity: 'error', affects: [{ name: 'certain' }, { name: 'guessed' }] }])
})

test.for([
  ['image: "postgres:17"', undefined],
  ['image: "bitnami/postgresql:17"', undefined],
  ['build: ./db', undefined],
  ['image: example/orders', 'spring'],
])('variables that a database shares with Spring, beside %s, show the app %s', async ([source, kind], t) => {
  const environment = '{ POSTGRES_DB: shop, SPRING_DATASOURCE_USERNAME: shop }'
  const cwd = folderOf(t, {
    'compose.yaml': `services: { one: { ${source}, environment: ${environment} } }`,
    'db/Dockerfile': 'FROM postgres:17\n',
  })
  const [{ containers }] = (await runCheck({ cwd })).workloads
  expect(containers[0].app?.kind).toBe(kind)
})
