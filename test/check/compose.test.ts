import { expect, test } from 'vitest'
import { readWorkloads } from '../../src/check/read.js'
import { repositoryOf } from './support.js'

const read = (t, files) => readWorkloads(repositoryOf(t, files))
const graces = async (t, files) => (await read(t, files)).map(({ name, grace }) => [name, grace.value])

test('the grace period comes from a merge, a variable, a fallback or the default, and is never guessed', async (t) => {
  const files = {
    '.env': 'WAIT=45s',
    'live.yml': `x-slow: &slow { image: a, stop_grace_period: 1m30s }
services:
  merged: { <<: *slow }
  set: { image: a, stop_grace_period: "\${WAIT:-5s}" }
  fallback: { image: a, stop_grace_period: "\${A:-\${B:-5s}}" }
  unset: { image: a, stop_grace_period: $A }
  bare: { image: a, stop_grace_period: 30 }
  spaced: { image: a, stop_grace_period: 30 s }
  fine: { image: a, stop_grace_period: .5s500000us }
  plain: { image: a }`,
  }
  expect(Object.fromEntries(await graces(t, files))).toEqual({
    merged: 90_000,
    set: 45_000,
    fallback: 5000,
    unset: undefined,
    bare: undefined,
    spaced: undefined,
    fine: 1000,
    plain: 10_000,
  })
})

test('the services of a CI file and malformed services are no workloads', async (t) => {
  const files = {
    'ci.yml': 'steps: []\nservices:\n  db: { image: postgres }',
    '.gitlab-ci.yml': 'services:\n  - postgres',
    'compose.yml': 'services: { a: null, b: [1], c: { image: { x: 1 } } }',
  }
  expect(await read(t, files)).toEqual([])
})

test('an override file and a file of templates are merged into the service', async (t) => {
  const files = {
    'common.yml': 'services: { base: { image: a, stop_grace_period: 20s } }',
    'compose.yml':
      'services: { a: { extends: { file: common.yml, service: base } }, b: { image: b }, c: { extends: c } }',
    'compose.override.yml': 'services: { b: { image: b2, stop_grace_period: 40s } }',
    'compose.ports.yml': 'services: { b: { ports: [80] } }',
  }
  expect(await graces(t, files)).toEqual([
    ['a', 20_000],
    ['b', 40_000],
    ['c', undefined],
  ])
})

test('environment wins over env_file, which wins over the image', async (t) => {
  const [
    {
      containers: [api],
    },
  ] = await read(t, {
    'api/Dockerfile': 'FROM node\nENV A=image B=image C=image\nSTOPSIGNAL SIGINT',
    'api.env': 'A=file\nB=file',
    'compose.yml': 'services: { api: { build: ./api/, env_file: [api.env, gone.env], environment: [A=x=y, D] } }',
  })
  expect([...'ABCD'].map((name) => api.env.get(name).value)).toEqual(['x=y', 'file', 'image', undefined])
  expect(api).toMatchObject({
    moreEnv: { line: 1 },
    stopSignal: { value: 'SIGINT' },
    project: { folder: 'api', certain: true },
  })
})

test('a service that another waits out is a job, and a grace period under deploy is misplaced', async (t) => {
  const [migrate, api] = await read(t, {
    'compose.yml': `services:
  migrate: { image: a }
  api:
    image: a
    depends_on: { migrate: { condition: service_completed_successfully } }
    deploy: { stop_grace_period: 1m }`,
  })
  expect([migrate.job, api.job, api.grace.value]).toEqual([true, false, 10_000])
  expect(api.misplaced).toMatchObject([{ key: 'stop_grace_period', at: { line: 6 } }])
})
