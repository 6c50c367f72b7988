import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, test } from 'vitest'
import { runCheck } from '../../src/check/check.js'
import { deployment, lameduck, sleepFor } from './command.js'
import { folderOf } from './support.js'

const overrun = (name) => deployment({ name, container: [sleepFor(60)] })
const GATE = ['check', '--baseline', 'ci/baseline.json']
const UPDATE = [...GATE, '--update-baseline']

describe.concurrent('--baseline', () => {
  test('accepts old findings after their lines move, and fails on a new one', async (t) => {
    const folder = folderOf(t, { 'all.yaml': overrun('old') })
    t.expect(await lameduck(folder, UPDATE)).toMatchObject({ code: 0 })
    writeFileSync(join(folder, 'all.yaml'), `# A comment.\n\n${overrun('old')}`)
    t.expect(await lameduck(folder, GATE)).toMatchObject({
      code: 0,
      stdout: t.expect.stringContaining('1 in the baseline'),
    })
    writeFileSync(join(folder, 'all.yaml'), `${overrun('new')}---\n${overrun('old')}`)
    const { code, stdout } = await lameduck(folder, [...GATE, '--json'])
    t.expect([code, JSON.parse(stdout).findings]).toMatchObject([1, [{ workload: 'new' }]])
  })

  test('reads a baseline that PowerShell saved, and names a conflict that a merge left in one', async (t) => {
    const folder = folderOf(t, { 'all.yaml': overrun('old') })
    await lameduck(folder, UPDATE)
    const file = join(folder, 'ci/baseline.json')
    const text = readFileSync(file, 'utf8')
    writeFileSync(file, `\ufeff${text.replaceAll('\n', '\r\n')}`, 'utf16le')
    t.expect(await lameduck(folder, GATE)).toMatchObject({ code: 0 })
    writeFileSync(file, `<<<<<<< HEAD\n${text}=======\n>>>>>>> main\n`)
    t.expect(await lameduck(folder, GATE)).toMatchObject({ code: 2, stderr: t.expect.stringContaining('conflict') })
  })

  test('fails on a second finding of an accepted kind', async (t) => {
    const compose = (keys) => `services:\n  a: { image: a, deploy: { ${keys} } }\n`
    const folder = folderOf(t, { 'compose.yaml': compose('init: true') })
    t.expect(await lameduck(folder, UPDATE)).toMatchObject({ code: 0 })
    writeFileSync(join(folder, 'compose.yaml'), compose('init: true, stop_grace_period: 1m'))
    t.expect(await lameduck(folder, GATE)).toMatchObject({ code: 1 })
  })

  test('is not emptied by a run that finds no workload', async (t) => {
    const folder = folderOf(t, { 'all.yaml': overrun('old') })
    await lameduck(folder, UPDATE)
    t.expect(await lameduck(folder, [...UPDATE, '--exclude', '*.yaml'])).toMatchObject({ code: 2 })
    t.expect(readFileSync(join(folder, 'ci/baseline.json'), 'utf8')).toContain('prestop-exceeds-grace')
  })

  test.for([
    ['--baseline all.yaml --update-baseline', 'is not a baseline'],
    ['--baseline package.json --update-baseline', 'is not a baseline'],
    ['--baseline missing.json', 'Add --update-baseline'],
    ['--update-baseline', 'needs the file'],
    ['--baseline out --update-baseline --sarif ./out', 'cannot share'],
  ])('refuses %s, and changes no file', async ([flags, reason], t) => {
    const files = { 'all.yaml': overrun('old'), 'package.json': '{ "accepted": [] }' }
    const folder = folderOf(t, files)
    const { code, stderr } = await lameduck(folder, ['check', ...flags.split(' ')])
    t.expect([code, stderr]).toEqual([2, t.expect.stringContaining(reason)])
    for (const [name, text] of Object.entries(files)) t.expect(readFileSync(join(folder, name), 'utf8')).toBe(text)
  })
})

test('an excluded overlay is not judged, though its base is not excluded', async (t) => {
  const cwd = folderOf(t, {
    'base/kustomization.yaml': 'resources: [api.yaml]',
    'base/api.yaml': deployment({ container: [sleepFor(9)] }),
    'live/kustomization.yaml': 'resources: [../base]',
    'demo/kustomization.yaml': 'resources: [../base]\npatches: [{ path: grace.yaml }]',
    'demo/grace.yaml': deployment({ grace: '5' }),
  })
  t.expect((await runCheck({ cwd })).findings).toHaveLength(1)
  t.expect(await runCheck({ cwd, exclude: ['demo'] })).toMatchObject({ findings: [], workloads: { length: 1 } })
})

test.for([
  [['examples'], ['shop']],
  [['./examples/**'], ['shop']],
  [['/shop.yaml'], ['sample']],
  [['*.yaml', '!shop.yaml'], ['shop']],
])('--exclude %j leaves %j', async ([exclude, names], t) => {
  const cwd = folderOf(t, { 'shop.yaml': overrun('shop'), 'examples/deep/sample.yaml': overrun('sample') })
  t.expect((await runCheck({ cwd, exclude })).workloads.map(({ name }) => name)).toEqual(names)
})
