import { expect, test } from 'vitest'
import { runCheck } from '../../src/check/check.js'
import { folderOf } from './support.js'

const LOSES = 'FROM debian:12\nCMD /shop --port 80\n'
const SOUND = 'FROM debian:12\nCMD ["/other"]\n'
const SCRIPT = '#!/bin/sh\nnode a.js\n'
const compose = (...lines) => ({
  'deploy/compose.yaml': `services:\n  front:\n    restart: always\n${lines.map((line) => `    ${line}\n`).join('')}`,
})
const pod = (comment) => ({
  'deploy/pod.yaml': `apiVersion: v1\nkind: Pod\nmetadata: { name: a }\nspec:\n  containers:\n    ${comment}\n    - name: b\n      image: acme/c\n`,
  'shop/Dockerfile': LOSES,
  'other/Dockerfile': SOUND,
})
const check = (t, files) => runCheck({ cwd: folderOf(t, files) })

test.for([
  ['a Dockerfile in src', { ...compose('image: acme/shop'), 'shop/src/Dockerfile': LOSES }, 'shop/src/Dockerfile'],
  [
    'a name that ends in -service',
    { ...compose('image: acme/shop-service'), 'shop/Dockerfile': LOSES },
    'shop/Dockerfile',
  ],
  [
    'a stage that is not the last',
    { ...compose('image: acme/shop'), 'all/Dockerfile': `FROM debian:12 AS shop\nCMD /shop\n${SOUND}` },
    'all/Dockerfile',
  ],
  [
    'the production stage of a part of the product',
    {
      ...compose('image: acme/shop-backend'),
      'all/Dockerfile': `FROM debian:12 AS backend-production\nCMD /shop\n${SOUND}`,
    },
    'all/Dockerfile',
  ],
  [
    'a mounted folder',
    { ...compose('image: node:22', 'entrypoint: /opt/go.sh', 'volumes: ["../bin:/opt:ro"]'), 'bin/go.sh': SCRIPT },
    'bin/go.sh',
  ],
  [
    'a file that is mounted in the working folder',
    {
      ...compose(
        'image: acme/x',
        'working_dir: /opt',
        'command: ./up',
        'volumes: [{ source: ./go.sh, target: /opt/up }]',
      ),
      'deploy/go.sh': SCRIPT,
    },
    'deploy/go.sh',
  ],
  ['a comment that names a folder', pod('# lameduck-source: ../shop/'), 'shop/Dockerfile'],
  [
    'a comment that names a Dockerfile',
    pod('# lameduck-source: ../shop/Dockerfile\n    # CI renames it.'),
    'shop/Dockerfile',
  ],
])('%s links the workload to what it runs', async ([, files, file], t) => {
  const { findings } = await check(t, { 'other/Dockerfile': SOUND, ...files })
  expect(findings.map((finding) => [finding.file, finding.affects[0].platform === 'image'])).toEqual([[file, false]])
})

test('a link that a comment states proves an error', async (t) => {
  expect((await check(t, pod('# lameduck-source: ../shop'))).findings).toMatchObject([{ severity: 'error' }])
})

test.for(['../missing', '', 'pod.yaml', '../../..'])('a comment that names %j is reported', async (path, t) => {
  const { skipped } = await check(t, pod(`# lameduck-source: ${path}`))
  expect(skipped).toMatchObject([
    { file: 'deploy/pod.yaml', line: 6, reason: expect.stringMatching(/lameduck-source/) },
  ])
})

test("another account's image in a Compose file is not taken for the only Dockerfile", async (t) => {
  const { workloads } = await check(t, { ...compose('image: ghcr.io/others/proxy:2'), Dockerfile: SOUND })
  expect(workloads.map(({ name, containers }) => [name, containers[0].project?.folder])).toEqual([
    ['front', undefined],
    ['Dockerfile', '.'],
  ])
})
