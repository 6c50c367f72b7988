import { expect, test } from 'vitest'
import { runCheck } from '../../src/check/check.js'
import { unknownsOf } from '../../src/check/coverage.js'
import { folderOf } from './support.js'

const LIFECYCLE = "import { createLifecycle } from 'lameduck'"
const VARIABLE = { env: [{ name: 'LAMEDUCK_GRACE_PERIOD', value: '30s' }] }
const WORKER = { 'shop/worker.js': LIFECYCLE }

/** Checks a routed Deployment of a project that depends on lameduck. Resolves to whether the app is said to load it. */
async function verdict(t, command, files, container = {}) {
  const labels = { app: 'shop' }
  const containers = [{ name: 'shop', image: 'acme/shop', ...container }]
  const resource = (apiVersion, kind, spec) => JSON.stringify({ apiVersion, kind, metadata: { name: 'shop' }, spec })
  const dependencies = { lameduck: '1', express: '5', '@acme/base': '*' }
  const cwd = folderOf(t, {
    'deployment.json': resource('apps/v1', 'Deployment', { template: { metadata: { labels }, spec: { containers } } }),
    'service.json': resource('v1', 'Service', { selector: labels, ports: [{ port: 8080 }] }),
    'base/package.json': '{ "name": "@acme/base" }',
    'shop/package.json': JSON.stringify({ name: 'shop', dependencies, scripts: { start: 'node server.js' } }),
    'shop/Dockerfile': `FROM node:22\nWORKDIR /app\nCOPY . .\nCMD ${JSON.stringify(command.split(' '))}\n`,
    ...files,
  })
  const { workloads, findings } = await runCheck({ cwd })
  const fix = findings.find(({ rule }) => rule === 'no-drain-delay')?.fix
  if (fix) return fix.includes('lameduck is installed, but this app does not load it') ? 'no' : fix
  return unknownsOf(workloads[0]).some(({ what }) => what === 'whether the app loads lameduck') ? 'unknown' : 'yes'
}

test.for([
  ['yes', LIFECYCLE],
  ['yes', "const { createLifecycle } = require('lameduck')"],
  ['yes', 'import {\r\n  createLifecycle,\r\n} from "lameduck"\r\n'],
  ['yes', "import 'lameduck/register'"],
  ['yes', "await import('./worker.js')"],
  ['yes', "require('./worker')"],
  ['yes', "import { type Job, life } from './worker'"],
  ['yes', "export type { Config }\n\nexport { life } from './worker'"],
  ['yes', "const files = 'src/*'\nrequire(/* the stop */ `./worker`)"],
  ['yes', `import '@/aliased'\n${LIFECYCLE}`],
  ['no', "import express from 'express'\nimport 'node:http'\nimport settings from './settings.json'"],
  ['no', `// ${LIFECYCLE}`],
  ['no', `/*\n * ${LIFECYCLE}\n */`],
  ['no', "import type {\n  Lifecycle,\n} from 'lameduck'"],
  ['no', "import { postgresStore } from 'lameduck/postgres'"],
  ['no', "/*\nimport 'lameduck/register'\n*/"],
  ['no', "app.listen(1) // import 'lameduck/register'"],
  ['no', `console.log("import 'lameduck/register'")`],
  ['no', "import { type Job, type Queue } from './worker'"],
  ['no', "type Worker = typeof import('./worker')"],
  ['unknown', "import { every } from 'lameduck'"],
  ['unknown', "import '@/aliased'"],
  ['unknown', "import '@acme/base'"],
  ['unknown', "import cluster from 'node:cluster'"],
  ['unknown', "import './generated.js'"],
  ['unknown', 'require(process.env.ROLE)'],
  ['unknown', "await import('./roles/' + role)"],
  ['unknown', "require('node:child_process').fork('worker.js')"],
])('beside a worker that loads lameduck, the answer is %s for a server of %j', async ([expected, source], t) => {
  expect(await verdict(t, 'node server.js', { ...WORKER, 'shop/server.js': source })).toBe(expected)
})

test.for([
  ['yes', 'node dist/worker.js'],
  ['yes', 'node /usr/src/app/dist/src/worker'],
  ['yes', 'node --enable-source-maps -r ./dist/stop/index.js dist/main.js'],
  ['yes', 'tsx src/worker.ts'],
  ['no', 'node dist/main.js'],
  ['unknown', 'node dist/index.js'],
  ['unknown', 'tsx --tsconfig tsconfig.json src/worker.ts'],
  ['yes', 'tsx src/page.tsx'],
  ['no', 'node /srv/shop/build/main.js ./dist/worker.js'],
  ['unknown', 'node dist/bundled/worker.js'],
  ['unknown', 'node node_modules/runner/worker.js'],
  ['unknown', 'node -r @acme/base dist/main.js'],
  ['unknown', 'nest start'],
])('in a TypeScript project, the answer is %s for %s', async ([expected, command], t) => {
  const files = {
    'shop/tsconfig.json': '{}',
    'shop/src/index.ts': '',
    'shop/src/page.tsx': "const hint = <p>image/* files</p>\nawait import('./stop')",
    'shop/src/main.ts': "import './routes.js'",
    'shop/src/routes.ts': "import './main.js'",
    'shop/src/worker.ts': "export * from './stop'",
    'shop/src/stop/index.ts': LIFECYCLE,
  }
  expect(await verdict(t, command, files)).toBe(expected)
})

test.for([
  ['no', 'nothing else', {}],
  ['no', 'a script that runs the drill', { 'shop/ci.sh': 'npx lameduck drill -- node server.js' }],
  ['no', 'another service that loads it', { 'billing/index.js': LIFECYCLE }],
  ['yes', 'a file in NODE_OPTIONS', WORKER, { env: [{ name: 'NODE_OPTIONS', value: '--require /app/worker.js' }] }],
  ['unknown', 'the flag in .npmrc', { '.npmrc': 'node-options=--import lameduck/register' }],
  ['unknown', 'unread variables', {}, { envFrom: [{ secretRef: { name: 'hidden' } }] }],
])('for a server that imports nothing, the answer is %s with %s', async ([expected, , files, container], t) => {
  expect(await verdict(t, 'node server.js', { 'shop/server.js': 'app.listen(8080)', ...files }, container)).toBe(
    expected,
  )
})

test('the entry file is found through an npm script', async (t) => {
  expect(await verdict(t, 'npm start', { ...WORKER, 'shop/server.js': "require('./worker')" })).toBe('yes')
  expect(await verdict(t, 'npm start', { ...WORKER, 'shop/server.js': '' })).toBe('no')
})

test('an import by URL leaves the question open', async (t) => {
  const source = "import { createLifecycle } from 'file:///opt/node_modules/lameduck/dist/index.js'"
  expect(await verdict(t, 'node server.js', { 'shop/server.js': source })).toBe('unknown')
})

test('of two files with one name, the Dockerfile tells which one runs, unless the working directory changes', async (t) => {
  const files = { 'shop/server.js': LIFECYCLE, 'shop/src/server.js': '' }
  expect(await verdict(t, 'node server.js', files)).toBe('yes')
  expect(await verdict(t, 'node src/server.js', files)).toBe('no')
  expect(await verdict(t, 'node server.js', files, { workingDir: '/app/src' })).toBe('unknown')
  expect(await verdict(t, 'node server.js', files, { workingDir: '' })).toBe('yes')
  expect(await verdict(t, 'sh run.sh', { ...files, 'shop/run.sh': 'cd src\nexec node server.js' })).toBe('unknown')
})

test('a built file is not judged if the sources that it may come from disagree', async (t) => {
  const files = { 'shop/server/index.ts': LIFECYCLE, 'shop/src/index.tsx': '' }
  expect(await verdict(t, 'node dist/index.js', files)).toBe('unknown')
})

test('an entry file needs no extension', async (t) => {
  expect(await verdict(t, 'node ./bin/www', { 'shop/bin/www': LIFECYCLE, 'shop/app.js': '' })).toBe('yes')
})

test('a variable does not prove that lameduck is loaded', async (t) => {
  const server = (source) => ({ 'shop/server.js': source })
  expect(await verdict(t, 'node server.js', server(LIFECYCLE), VARIABLE)).toBe('yes')
  expect(await verdict(t, 'node server.js', server(''), VARIABLE)).toBe('unknown')
  expect(await verdict(t, 'node server.js', { ...server(''), 'shop/package.json': '{}' }, VARIABLE)).toBe('unknown')
  expect(await verdict(t, 'node server.js', {}, VARIABLE)).toBe('unknown')
})
