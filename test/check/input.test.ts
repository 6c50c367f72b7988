import { execFileSync } from 'node:child_process'
import { readFileSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { describe, test } from 'vitest'
import { runCheck } from '../../src/check/check.js'
import { judgedNothing } from '../../src/check/coverage.js'
import { MAX_FILE_BYTES } from '../../src/check/files/repository.js'
import { jsonReport } from '../../src/check/reports/json.js'
import { deployment, lameduck, sleepFor } from './command.js'
import { folderOf } from './support.js'

const check = async (t, files, paths) => JSON.parse(jsonReport(await runCheck({ cwd: folderOf(t, files), paths })))
const filesOf = ({ workloads }) => workloads.map(({ file }) => file)

const EVERY_FORMAT = {
  'k8s/api.yaml': `# note\n${deployment({ grace: '41', container: [sleepFor(60)] })}`,
  'compose.yaml': '# note\nservices:\n  shop:\n    build: shop\n    stop_grace_period: 42s\n',
  'shop/Dockerfile': '# note\nFROM eclipse-temurin:21\nCOPY start.sh /\nENTRYPOINT \\\n  ["/start.sh"]\n',
  'shop/start.sh': '#!/bin/sh\n# note\nTZ=UTC \\\n  java -jar app.jar\necho stopped\n',
  'shop/build.gradle': "// note\nplugins { id 'org.springframework.boot' version '3.4.1' }\n",
  'shop/src/main/resources/application.properties': '# note\nspring.lifecycle.timeout-per-shutdown-phase=50s\n',
  'task.json': JSON.stringify(
    { family: 'a', containerDefinitions: [{ name: 'a', image: 'a', stopTimeout: 43 }] },
    null,
    '\t',
  ),
  'main.tf':
    '# note\nresource "aws_ecs_task_definition" "b" {\n  container_definitions = jsonencode([{ name = "b", stopTimeout = 44 }])\n}\n',
  'mail.service': '# note\n[Service]\nExecStart=/usr/bin/node mail.js\nTimeoutStopSec=45\n',
}

test.for([
  ['CRLF', (text) => text.replaceAll('\n', '\r\n')],
  ['a BOM', (text) => `\ufeff${text}`],
  ['UTF-16LE', (text) => Buffer.from(`\ufeff${text}`, 'utf16le')],
  ['UTF-16BE', (text) => Buffer.from(`\ufeff${text}`, 'utf16le').swap16()],
  ['comments in other scripts', (text) => text.replace('note', '停止 остановка إيقاف 🦆')],
  ['comments in Latin-1', (text) => Buffer.from(text.replace('note', 'arrêt'), 'latin1')],
  ['quoted numbers', (text) => text.replace(/(: |= )(4\d|60)\b(?!s)/g, '$1"$2"')],
])('files saved with %s give the same result', async ([, save], t) => {
  const expected = await check(t, EVERY_FORMAT)
  t.expect(expected.workloads.map(({ graceSeconds }) => graceSeconds).sort()).toEqual([41, 42, 43, 44, 45])
  t.expect(expected.findings.map(({ rule }) => rule)).toContain('entrypoint-without-exec')
  const saved = Object.entries(EVERY_FORMAT).map(([path, text]) => [path, save(text)])
  t.expect(await check(t, Object.fromEntries(saved))).toEqual(expected)
})

test('a broken document is named with its line, and the rest is checked', async (t) => {
  const result = await check(t, {
    'a.yaml': `apiVersion: v1\nkind: Pod\nspec: a: b\n---\n${deployment()}`,
    'b.yaml': deployment(),
  })
  t.expect(result.skipped).toMatchObject([{ kind: 'broken', file: 'a.yaml', line: 3 }])
  t.expect(filesOf(result)).toEqual(['a.yaml', 'b.yaml'])
})

test.for([
  ['after a key', 'Seconds: 45', 'Seconds:\u00a045', 8],
  ['before a colon', 'Seconds: 45', 'Seconds\u00a0: 45', 8],
  ['as indentation', '      termination', '      \u00a0termination', 8],
  ['before a value', 'Seconds: 45', 'Seconds: \u202f45', 8],
  ['after a word', 'Deployment', 'Deployment\u200b', 2],
  ['before a comment', 'Seconds: 45', 'Seconds: 45\u00a0# long enough', 8],
  ['in braces', 'name: api', 'name:\u00a0api', 3],
  ['after the only key of a map', '{ name: api }', '\n  name:\u00a0my api', 4],
  ['after a dash', 'example/api:1', 'api\n          args:\n            -\u00a0serve all', 13],
])('a false space %s is named with its line', async ([, right, wrong, line], t) => {
  const result = await check(t, { 'a.yaml': `${deployment().replace(right, wrong)}---\n${deployment({ name: 'b' })}` })
  t.expect(result.skipped).toMatchObject([{ line, reason: t.expect.stringContaining('no-break or invisible space') }])
  t.expect(result.workloads).toMatchObject([{ name: 'b' }])
})

test('files that were joined with their byte order marks are all read', async (t) => {
  const result = await check(t, { 'a.yaml': `\ufeff${deployment()}---\n\ufeff${deployment({ name: 'b' })}` })
  t.expect(result).toMatchObject({ workloads: [{ name: 'api' }, { name: 'b' }], skipped: [] })
})

test('a no-break space in prose, quotes or a comment is left alone', async (t) => {
  const prose = ['a: Note:_read this', 'b: two words_', 'c: "_x"', '# d:_e', 'f: |', '  g:_h']
  const container = prose.map((line) => line.replace('_', '\u00a0'))
  const result = await check(t, { 'a.yaml': deployment({ container }) })
  t.expect([filesOf(result), result.skipped]).toEqual([['a.yaml'], []])
})

test.for([
  ['makes its timeout unknown', 'server:\n  shutdown:\u00a0immediate', { appShutdownSeconds: null }],
  ['is named even if it hides the link', 'spring:\n  application.name:\u00a0api', {}, 'source'],
])("a no-break space in Spring's YAML %s", async ([, text, workload, folder = 'api'], t) => {
  const file = `${folder}/src/main/resources/application.yml`
  const build = "plugins { id 'org.springframework.boot' version '3.4.1' }"
  const result = await check(t, { 'a.yaml': deployment(), [file]: text, [`${folder}/build.gradle`]: build })
  t.expect(result).toMatchObject({ workloads: [workload], skipped: [{ file, line: 2 }] })
})

test('unrelated YAML and JSON are passed over in silence, even if broken or huge', async (t) => {
  const result = await check(t, {
    'api.yaml': deployment(),
    '.github/workflows/ci.yml': 'jobs:\n  test:\n    services:\n      db:\n        image: postgres\n',
    'config/services.yaml': 'services:\n  App\\Mailer:\n    autowire: true\n',
    'broken.yaml': 'a: [b\nc: }',
    'tsconfig.json': '{ // comment\n "a": 1,, }',
    'huge.json': JSON.stringify(Array(MAX_FILE_BYTES).fill(1)),
    'blank.yaml': '\n'.repeat(MAX_FILE_BYTES),
    'empty.yaml': '',
  })
  t.expect([filesOf(result), result.skipped]).toEqual([['api.yaml'], []])
})

describe('.gitignore', () => {
  const files = {
    '.gitignore': '\ufeffbuild/\r\n*.local.yaml\r\n',
    'a/.gitignore': '!kept.local.yaml\n/old.yaml\n!build/\n',
    ...Object.fromEntries(
      ['build/x', 'old', 'node_modules/x/x', 'a/build/x', 'a/old', 'a/kept.local', 'a/mine.local'].map((name) => [
        `${name}.yaml`,
        deployment(),
      ]),
    ),
  }
  test.for([
    [[], ['a/build/x.yaml', 'a/kept.local.yaml', 'old.yaml']],
    [['a'], ['a/build/x.yaml', 'a/kept.local.yaml']],
    [
      ['build', 'a/old.yaml'],
      ['build/x.yaml', 'a/old.yaml'],
    ],
  ])('is obeyed at every level, except for the paths named: %j', async ([paths, read], t) => {
    t.expect(filesOf(await check(t, files, paths))).toEqual(read)
  })

  test('does not hide a file that Git tracks', async (t) => {
    const cwd = folderOf(t, { '.gitignore': 'k8s\n', 'k8s/api.yaml': deployment(), 'k8s/mine.yaml': deployment() })
    symlinkSync('mine.yaml', join(cwd, 'k8s/link.yaml'))
    execFileSync('git', ['init', '--quiet'], { cwd, stdio: 'ignore' })
    execFileSync('git', ['add', '--force', 'k8s/api.yaml', 'k8s/link.yaml'], { cwd })
    t.expect((await runCheck({ cwd })).workloads.map(({ at }) => at.file)).toEqual(['k8s/api.yaml'])
  })

  test('does not hide a file that a nested checkout tracks', async (t) => {
    const cwd = folderOf(t, { 'deploy/.gitignore': 'prod.yaml\n', 'deploy/prod.yaml': deployment() })
    execFileSync('git', ['init', '--quiet', 'deploy'], { cwd, stdio: 'ignore' })
    execFileSync('git', ['-C', 'deploy', 'add', '--force', 'prod.yaml'], { cwd })
    t.expect((await runCheck({ cwd })).workloads.map(({ at }) => at.file)).toEqual(['deploy/prod.yaml'])
  })

  test('is listed as skipped where Git cannot say which files it tracks, but is no deployment', async (t) => {
    const cwd = folderOf(t, {
      '.git/HEAD': 'unreadable',
      '.gitignore': 'nothing\n',
      'a/.gitignore': '*.log\n',
      'a/debug.log': '',
      'b/.gitignore': 'k8s\n',
      'b/k8s/api.yaml': deployment(),
      Dockerfile: 'FROM node\nCMD ["node", "server.js"]\n',
    })
    const result = await runCheck({ cwd })
    t.expect(result.skipped.map(({ file }) => file)).toEqual(['a/.gitignore', 'b/.gitignore'])
    t.expect([result.skipped[0].reason, judgedNothing(result)]).toEqual([
      t.expect.stringContaining('Install Git'),
      false,
    ])
    t.expect((await runCheck({ cwd, exclude: ['.gitignore'] })).skipped).toEqual([])
  })
})

test('no link is followed', async (t) => {
  const cwd = folderOf(t, { 'api.yaml': deployment() })
  symlinkSync(cwd, join(cwd, 'loop'))
  symlinkSync(join(folderOf(t, { 'other.yaml': deployment() }), 'other.yaml'), join(cwd, 'other.yaml'))
  t.expect((await runCheck({ cwd })).workloads).toHaveLength(1)
})

const levels = (line) => Array.from({ length: 40 }, (_, index) => line(`a${index + 1}`, `*a${index}`)).join('\n')

test.for([
  ['a file over the size limit', `# ${'x'.repeat(MAX_FILE_BYTES)}`, 'larger than 2 MiB'],
  ['an alias bomb', `a0: &a0 [x]\n${levels((name, last) => `${name}: &${name} [${last}, ${last}]`)}`, 'aliases expand'],
  [
    'a merge bomb',
    `a0: &a0 {x: 1}\n${levels((name, last) => `${name}: &${name} {<<: [${last}, ${last}]}`)}`,
    'aliases expand',
  ],
  ['an anchor that holds itself', 'spec: &a { <<: *a }', 'aliases expand'],
  ['deep brackets', `spec: ${'['.repeat(1_000_000)}`, 'levels deep'],
  ['deep blocks', `spec:\n${'- '.repeat(500_000)}x`, 'levels deep'],
])('%s is refused, and the rest is checked', async ([, body, reason], t) => {
  const result = await check(t, { 'bad.yaml': `apiVersion: v1\nkind: List\n${body}\n`, 'good.yaml': deployment() })
  t.expect(result.skipped).toContainEqual(
    t.expect.objectContaining({ file: 'bad.yaml', reason: t.expect.stringContaining(reason) }),
  )
  t.expect(filesOf(result)).toEqual(['good.yaml'])
})

test('no output holds a secret', async (t) => {
  const folder = folderOf(t, {
    'api.yaml': deployment({
      container: [
        'command: [sh, -c, "TOKEN=hunter2 npm start --key=hunter2; echo hunter2"]',
        'env: [{ name: PASSWORD, value: hunter2 }, { name: LAMEDUCK_GRACE_PERIOD, value: hunter2 }]',
        'lifecycle: { preStop: { exec: { command: [notify, --token, hunter2] } } }',
        'readinessProbe: { httpGet: { path: "/up?key=hunter2", port: 80 } }',
        'livenessProbe: { httpGet: { path: "/up?key=hunter2", port: 80 } }',
      ],
    }),
    'broken.yaml': 'apiVersion: v1\nkind: Secret\ndata: "hunter2\\q" hunter2: *hunter2\n',
    'broken.tf': 'resource "aws_ecs_task_definition" "a" {\n  password = "hunter2" hunter2 {{\n',
    'compose.yaml': 'services:\n  web:\n    build: .\n    stop_grace_period: hunter2\n    environment: [KEY=hunter2]\n',
    Dockerfile: 'FROM node:22\nENV KEY=hunter2\nCMD KEY=hunter2 node a.js --key hunter2 | tee log\n',
    'mail.service': '[Service]\nEnvironment=KEY=hunter2\nExecStart=/usr/bin/npm start hunter2\nKillMode=mixed\n',
  })
  const runs = await Promise.all([
    lameduck(folder, ['check']),
    lameduck(folder, ['check', '--json', '--sarif', 'out.sarif']),
  ])
  for (const output of [
    ...runs.map(({ stdout, stderr }) => stdout + stderr),
    readFileSync(join(folder, 'out.sarif'), 'utf8'),
  ]) {
    t.expect(output).toContain('broken.yaml')
    t.expect(output).not.toContain('hunter2')
  }
})
