import { expect, test } from 'vitest'
import { runCheck } from '../../src/check/check.js'
import { judgedNothing } from '../../src/check/coverage.js'
import { deployment } from './command.js'
import { folderOf } from './support.js'

const check = (t, files) => runCheck({ cwd: folderOf(t, files) })
const running = (name, image) => deployment({ name }).replace('example/api:1', image)
const GUNICORN = 'FROM python:3.13\nCMD ["gunicorn", "shop:app"]\n'
const OTHER = 'FROM debian:12\nCMD ["/other"]\n'

test.for(['k8s/api.tmpl', 'k8s/api.j2', 'k8s/api.yaml.in', 'k8s/api.yaml.tftpl', 'k8s/api.yml.sample'])(
  'a manifest named %s is read',
  async (file, t) => {
    expect((await check(t, { [file]: deployment() })).workloads).toMatchObject([{ name: 'api', at: { file } }])
  },
)

test('a template of something else is passed over', async (t) => {
  const files = { 'client.tmpl': 'const client = {\n  apiVersion: {{ if .V }}2{{ end }},\n  services: [\n' }
  expect(await check(t, files)).toMatchObject({ workloads: [], skipped: [] })
})

test.for([
  ['compose.yaml', { 'cdk.json': '{ "app": "a" }' }, true],
  ['compose.yaml', { 'api.yaml': deployment({ container: ['{{ more }}'] }) }, true],
  ['compose.production.yaml', { 'cdk.json': '{ "app": "a" }' }, false],
  ['compose.yaml', { 'broken.yaml': 'apiVersion: v1\nkind: [' }, false],
])('%s beside %j leaves the deployment unjudged: %s', async ([file, skipped, expected], t) => {
  const result = await check(t, { [file]: 'services: { db: { image: postgres } }', ...skipped })
  expect([result.skipped.length, judgedNothing(result)]).toEqual([1, expected])
})

const built = (build) => `services:\n  a: { image: "\${REGISTRY:-acme}/storefront:\${TAG}", build: ${build} }\n`
const WEB_AND_WORKER = { 'k8s/web.yaml': running('web', 'acme/x:1'), 'k8s/jobs.yaml': running('jobs', 'acme/x:1') }

test.for([
  [
    'a package.json of its name lies nearer than its Dockerfile',
    {
      'shop/deploy/web.yaml': running('web', 'acme/shop'),
      'shop/deploy/package.json': '{ "name": "shop" }',
      'shop/Dockerfile': GUNICORN,
    },
    'shop/Dockerfile',
  ],
  [
    'a Compose file builds its image',
    { 'k8s/web.yaml': running('web', 'acme/storefront:2'), 'compose.yaml': built('ui'), 'ui/Dockerfile': GUNICORN },
    'ui/Dockerfile',
  ],
  [
    'a Compose file builds its image for development',
    {
      'k8s/web.yaml': running('web', 'acme/storefront:2'),
      'compose.yaml': built('{ context: ui, dockerfile: Dockerfile.dev }'),
      'ui/Dockerfile.dev': GUNICORN,
    },
    undefined,
  ],
  [
    'it shares its image with a worker, and Compose builds the top Dockerfile too',
    {
      ...WEB_AND_WORKER,
      'k8s/scan.yaml': running('scan', 'others/antivirus'),
      'compose.yaml': 'services: { a: { build: . } }',
      Dockerfile: GUNICORN,
    },
    'Dockerfile',
  ],
  [
    'nothing shows which of several Dockerfiles builds its image',
    { 'k8s/web.yaml': running('web', 'acme/x'), Dockerfile: GUNICORN },
    undefined,
  ],
])('where %s, a workload has the right Dockerfile', async ([, files, dockerfile], t) => {
  const { workloads } = await check(t, { 'other/Dockerfile': OTHER, 'tools/Dockerfile': OTHER, ...files })
  expect(workloads.find(({ name }) => name === 'web').containers[0].built?.at.file).toBe(dockerfile)
})
