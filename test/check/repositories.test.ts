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
    'more workloads share its image than a proxy',
    {
      ...WEB_AND_WORKER,
      'k8s/mail.yaml': running('mail', 'acme/x:1'),
      'k8s/proxies.yaml': `${running('inner', 'acme/front')}---\n${running('outer', 'acme/front')}`,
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

const object = (apiVersion, kind, spec) =>
  `apiVersion: ${apiVersion}\nkind: ${kind}\nmetadata: { name: a }\nspec: ${spec}\n`
const POD = '{ spec: { containers: [{ name: a, image: acme/a }] } }'
const application = (source) =>
  `module "web" {\n  source = "${source}"\n  limits = {\n    cpu = 1\n  }\n  docker_image = var.image\n}\n`

test.for([
  ['api.yaml', `#@ load("@ytt:data", "data")\n---\n${deployment({ grace: '#@ data.values.grace' })}`, 'ytt -f'],
  ['job.yaml', object('run.googleapis.com/v1', 'Job', `{ template: { spec: { template: ${POD} } } }`), 'Cloud Run job'],
  ['job.yaml', object('keda.sh/v1alpha1', 'ScaledJob', `{ jobTargetRef: { template: ${POD} } }`), 'custom resource'],
  [
    'set.yaml',
    object('argoproj.io/v1alpha1', 'ApplicationSet', '{ template: { spec: { source: { chart: a } } } }'),
    'Argo CD',
  ],
  ['kustomization.yaml', 'helmCharts:\n  - name: api\n', 'kustomize build'],
  ['kustomization.yaml', 'resources:\n  - https://example.com/acme/api//base?ref=v1\n', 'kustomize build'],
  ['main.tf', application('../vendor/modules/aks//application'), 'Terraform'],
])('%s is listed as skipped: %#', async ([file, text, reason], t) => {
  expect(await check(t, { [file]: text })).toMatchObject({
    workloads: [],
    skipped: [{ file, reason: expect.stringContaining(reason) }],
  })
})

test('what only resembles a deployment is not listed', async (t) => {
  const { skipped } = await check(t, {
    'api.yaml': `#@author someone\n${deployment()}`,
    'policy.yaml': object('kyverno.io/v1', 'ClusterPolicy', `{ rules: [{ validate: { pattern: ${POD} } }] }`),
    'scale.yaml': object('acme.io/v1', 'Tuner', '{ template: { spec: { containers: [{ name: a }] } } }'),
    'main.tf': `module "cluster" {\n  source = "acme/aks/azurerm"\n}\n${application('./modules/tasks')}`,
  })
  expect(skipped).toEqual([])
})

test('a port that two containers declare belongs to the first', async (t) => {
  const container = (name) => `{ name: ${name}, image: acme/a, ports: [{ containerPort: 80 }] }`
  const pod = `{ metadata: { labels: { app: a } }, spec: { containers: [${container('web')}, ${container('jobs')}] } }`
  const { workloads } = await check(t, {
    'a.yaml': object('apps/v1', 'Deployment', `{ template: ${pod} }`),
    'b.yaml': object('v1', 'Service', '{ selector: { app: a }, ports: [{ port: 80 }] }'),
  })
  expect(workloads[0].containers.filter(({ route }) => route).map(({ name }) => name)).toEqual(['web'])
})

const SERVICE = object('serving.knative.dev/v1', 'Service', `{ template: ${POD} }`)

test.for([
  [
    'a Google service account',
    { 'web.yaml': SERVICE.replace('containers:', 'serviceAccountName: a@b.iam.gserviceaccount.com, $&') },
    10,
  ],
  [
    "a project's number for its namespace",
    { 'web.yaml': SERVICE.replace('name: a', "$&, namespace: '123456789012'") },
    10,
  ],
  ['a folder named for Cloud Run', { 'cloud-run/web.yaml': SERVICE }, 10],
  [
    'a script that gives it to gcloud',
    { 'web.yaml': SERVICE, 'bin/ship.sh': 'gcloud run services replace \\\n  web.yaml' },
    10,
  ],
  [
    'Skaffold set to Cloud Run',
    { 'web.yaml': SERVICE, 'skaffold.yaml': 'manifests:\n  rawYaml: [web.yaml]\ndeploy:\n  cloudrun: {}' },
    10,
  ],
  [
    'a script that gives another file to gcloud',
    { 'web.yaml': SERVICE, 'ship.sh': 'gcloud run services replace old-web.yaml' },
    300,
  ],
])('a Knative manifest with %s has the right grace period', async ([, files, seconds], t) => {
  expect((await check(t, files)).workloads).toMatchObject([{ grace: { value: seconds * 1000 } }])
})
