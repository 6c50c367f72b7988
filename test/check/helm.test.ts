import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { chmodSync, existsSync, readdirSync, readFileSync, symlinkSync } from 'node:fs'
import { createServer } from 'node:http'
import { dirname, join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { describe, test, vi } from 'vitest'
import { openRepository } from '../../src/check/files/open.js'
import { readWorkloads } from '../../src/check/read.js'
import { installed } from '../support/programs.js'
import { deployment, lameduck, sleepFor } from './command.js'
import { folderOf } from './support.js'

const HELM = fileURLToPath(new URL('../../.tools/helm/bin/helm', import.meta.url))

const metadata = (name, more = '') => `apiVersion: v2\nname: ${name}\nversion: 0.1.0\n${more}`
/** The grace period is on line 8, and the hook on line 12. */
const TEMPLATE = deployment({
  name: '{{ .Release.Name }}',
  grace: '{{ .Values.grace }}',
  container: [sleepFor('{{ .Values.drain }}')],
})
const CHART = {
  'chart/Chart.yaml': metadata('shop'),
  'chart/values.yaml': 'grace: 30\ndrain: 5\n',
  'chart/templates/api.yaml': TEMPLATE,
}

async function check(cwd, args = [], { path = dirname(HELM), stdin = '', env = {} } = {}) {
  const { code, stdout, stderr } = await lameduck(cwd, ['check', '--json', ...args], {
    stdin,
    env: { PATH: path, ...env },
  })
  const { workloads = [], findings = [], skipped = [] } = JSON.parse(stdout || '{}')
  const overruns = findings.filter(({ rule }) => rule === 'prestop-exceeds-grace')
  return { code, stderr, workloads, skipped, overruns, places: overruns.map(({ file, line }) => `${file}:${line}`) }
}

/** Returns a folder for PATH, whose `helm` is this shell script. */
function standIn(t, script) {
  const folder = folderOf(t, { helm: `#!/bin/sh\n${script}\n` })
  chmodSync(join(folder, 'helm'), 0o755)
  return folder
}

describe.concurrent.skipIf(!installed(HELM, '.ci/install-helm'))('with Helm', () => {
  test('renders the defaults and each values file, and points at the value', async (t) => {
    const cwd = folderOf(t, { ...CHART, 'chart/values-production.yaml': '# Production\n\ndrain: 40\n' })
    const { code, workloads, overruns, places, skipped } = await check(cwd)
    t.expect(workloads.map(({ name, file, preStopSeconds }) => [name, file, preStopSeconds]).sort()).toEqual([
      ['shop', 'chart/templates/api.yaml', 40],
      ['shop', 'chart/templates/api.yaml', 5],
    ])
    t.expect([code, places, skipped]).toEqual([1, ['chart/values-production.yaml:3'], []])
    t.expect(overruns[0].message).toContain('chart/values.yaml:1')
  })

  test('applies each --values in order, in place of the files beside the chart', async (t) => {
    const files = { 'chart/values-eu.yaml': 'drain: 99', 'a,b.yaml': 'grace: 10\ndrain: 7', 'c.yaml': '\ndrain: 20' }
    const args = ['chart', '--values', 'a,b.yaml', '--values', 'c.yaml']
    const { workloads, places } = await check(folderOf(t, { ...CHART, ...files }), args)
    t.expect(workloads).toMatchObject([{ graceSeconds: 10, preStopSeconds: 20 }])
    t.expect(places).toEqual(['c.yaml:2'])
  })

  test('renders local and packed dependencies, lists a remote one, and requests no URL', async (t) => {
    const requests = []
    const server = createServer((request, response) => {
      requests.push(request.url)
      response.end('{}')
    })
    await once(server.listen(0, '127.0.0.1'), 'listening')
    t.onTestFinished(() => void server.close())
    const url = `http://127.0.0.1:${server.address().port}`
    const schema = JSON.stringify({ $ref: `${url}/schema.json` })
    const dependencies = `dependencies:
  - { name: redis, version: 0.1.0, repository: "${url}" }
  - { name: packed, version: 0.1.0, repository: "${url}" }
  - { name: worker, alias: mail, version: 0.1.0, repository: "file://../worker" }`
    const cwd = folderOf(t, {
      '.gitignore': '*.tgz\n/packed',
      'chart/Chart.yaml': metadata('shop', dependencies),
      'chart/values.yaml': 'mail:\n  drain: 50\n',
      'chart/values.schema.json': schema,
      'chart/charts/.keep': '',
      'worker/Chart.yaml': metadata('worker'),
      'worker/values.yaml': 'grace: 30\ndrain: 5\n',
      'worker/templates/api.yaml': TEMPLATE,
      'packed/Chart.yaml': metadata('packed'),
      'packed/values.schema.json': schema,
      'packed/templates/api.yaml': deployment({ name: 'packed' }),
    })
    execFileSync('tar', ['-czf', 'chart/charts/packed-0.1.0.tgz', 'packed'], { cwd })
    const { workloads, places, skipped } = await check(cwd, ['chart/Chart.yaml'])
    t.expect(workloads.map(({ file }) => file).sort()).toEqual(['chart/Chart.yaml', 'worker/templates/api.yaml'])
    t.expect(places).toEqual(['chart/values.yaml:2'])
    t.expect(skipped).toMatchObject([
      { file: 'chart/Chart.yaml', reason: t.expect.stringContaining('depends on redis,') },
    ])
    t.expect(requests).toEqual([])
  })

  test('lists what does not render without quoting it, but not defaults that only lack a value', async (t) => {
    const cwd = folderOf(t, {
      ...CHART,
      'chart/templates/guard.yaml':
        '\n{{ if ne (toString .Values.key) "good" }}{{ fail (toString .Values.key) }}{{ end }}',
      'chart/values-eu.yaml': 'key: hunter2',
      'chart/values-us.yaml': 'key: good',
    })
    const { workloads, skipped } = await check(cwd)
    t.expect(workloads).toHaveLength(1)
    t.expect(skipped).toMatchObject([{ file: 'chart/values-eu.yaml' }])
    t.expect(skipped[0].reason).toMatch(
      /requires a value.*guard.yaml:2.*helm template .\/chart --values .\/chart\/values-eu/,
    )
    t.expect(skipped[0].reason).not.toContain('hunter2')
  })
})

describe.concurrent('around Helm', () => {
  test('lists a chart once if PATH has no Helm, and never runs one from the repository', async (t) => {
    const cwd = folderOf(t, { ...CHART, helm: '#!/bin/sh\n' })
    chmodSync(join(cwd, 'helm'), 0o755)
    const { code, skipped } = await check(cwd, [], { path: '.' })
    t.expect(code).toBe(2)
    t.expect(skipped).toMatchObject([
      { file: 'chart/Chart.yaml', reason: t.expect.stringContaining('no helm on PATH') },
    ])
  })

  test('gives Helm no variable of ours, and a copy with no schema or link, which it then removes', async (t) => {
    const cwd = folderOf(t, { ...CHART, 'chart/values.schema.json': '{}', 'private.txt': '' })
    symlinkSync('../private.txt', join(cwd, 'chart/notes.txt'))
    const path = standIn(t, `{ /usr/bin/env; /bin/ls -A "$3" "$HOME"; } >'${cwd}/seen'`)
    const TMPDIR = folderOf(t, {})
    await check(cwd, [], { path, env: { TMPDIR, KUBECONFIG: 'mine', HELM_PLUGINS: 'mine' } })
    const seen = readFileSync(join(cwd, 'seen'), 'utf8')
    t.expect(seen).toMatch(/HELM_DATA_HOME=.*Chart\.yaml/s)
    t.expect(seen).not.toMatch(/mine|schema|notes/)
    t.expect(readdirSync(TMPDIR)).toEqual([])
  })

  test('gives Helm the text of --values and of a Chart.yaml that PowerShell saved', async (t) => {
    const utf16 = (text) => Buffer.from(`\ufeff${text.replaceAll('\n', '\r\n')}`, 'utf16le')
    const chart = utf16(metadata('shop', 'dependencies:\n  - name: redis\n'))
    const cwd = folderOf(t, { ...CHART, 'chart/Chart.yaml': chart, 'live.yaml': utf16('drain: 40 # café\n') })
    const path = standIn(t, `/bin/cat 0.yaml "$3/Chart.yaml" >'${cwd}/seen'`)
    await check(cwd, ['--values', 'live.yaml'], { path })
    t.expect(readFileSync(join(cwd, 'seen'), 'utf8')).toMatch(/^drain: 40 # café\n.*name: shop.*dependencies:\s+\[\]/s)
  })

  test('drill --from renders a chart with --values', async (t) => {
    const cwd = folderOf(t, { ...CHART, 'live.yaml': deployment({ grace: 47 }) })
    const env = { PATH: standIn(t, '/bin/cat 0.yaml') }
    const args = ['drill', '--from', 'chart', '--values', 'live.yaml', '--', '/bin/false']
    t.expect((await lameduck(cwd, args, { env })).stderr).toContain('--grace 47s')
  })

  test('does not render a chart without a template that is a link', async (t) => {
    const cwd = folderOf(t, CHART)
    symlinkSync('api.yaml', join(cwd, 'chart/templates/more.yaml'))
    const { skipped } = await check(cwd, [], { path: standIn(t, '') })
    t.expect(skipped[0].reason).toContain('chart/templates/more.yaml is a link')
  })

  test('stops a render whose output has no end', async (t) => {
    const { skipped } = await check(folderOf(t, CHART), [], { path: standIn(t, 'exec /usr/bin/yes') })
    t.expect(skipped[0].reason).toContain('its output is over 16 MiB')
  })

  test.for([
    [CHART, 'gone.yaml', '--values names gone.yaml, which cannot be read'],
    [{ 'api.yaml': deployment() }, 'api.yaml', '--values is for a Helm chart'],
  ])('refuses --values that cannot apply: %#', async ([files, values, message], t) => {
    const { code, stderr } = await check(folderOf(t, files), ['--values', values])
    t.expect([code, stderr]).toEqual([2, t.expect.stringContaining(message)])
  })
})

test('stops a render at its time limit', async (t) => {
  vi.stubEnv('PATH', standIn(t, 'exec /bin/sleep 60'))
  t.onTestFinished(() => void vi.unstubAllEnvs())
  const repository = openRepository({ cwd: folderOf(t, CHART) })
  await readWorkloads(repository, { timeoutMs: 100 })
  t.expect(repository.skipped[0].reason).toContain('Helm took over 0.1s')
})

test.concurrent.for(['SIGINT', 'SIGTERM'] as const)(
  '%s in a render ends Helm and removes the copy',
  async (signal, t) => {
    const temporary = folderOf(t, {})
    const pidFile = join(folderOf(t, {}), 'pid')
    const path = standIn(t, `echo $$ > '${pidFile}'; exec /bin/sleep 25`)
    const main = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url))
    const child = spawn(process.execPath, [main, 'check'], {
      cwd: folderOf(t, CHART),
      env: { PATH: path, TMPDIR: temporary },
    })
    t.onTestFinished(() => void child.kill('SIGKILL'))
    const pid = await vi.waitUntil(() => existsSync(pidFile) && Number(readFileSync(pidFile, 'utf8')), 20_000)
    child.kill(signal)
    t.expect([await once(child, 'exit'), readdirSync(temporary)]).toEqual([[null, signal], []])
    await vi.waitFor(() => t.expect(() => process.kill(pid, 0)).toThrow(), 10_000)
  },
)

describe.concurrent('piped output', () => {
  const hook = ['lifecycle:', '  preStop:', '    sleep:', '      seconds: 60']
  const output = (container) => `---\n# Source: shop/templates/api.yaml\n${deployment({ container })}`
  const chartWith = (container) => ({
    ...CHART,
    'chart/templates/api.yaml': `{{- if true }}\n{{/* The API. */}}\n${deployment({ container })}{{- end }}`,
    'chart/values.yaml': 'other: 60\nlifecycle:\n  preStop:\n    sleep: { seconds: 5 }\n',
    'chart/values-eu.yaml': '\nlifecycle:\n  preStop: { sleep: { seconds: 60 } }\n',
  })

  test.for([
    ['a line of the template', hook, /^chart\/templates\/api.yaml:1[5-7]$/],
    ['the action that wrote it', ['{{- include "hook" . | nindent 10 }}'], /^chart\/templates\/api.yaml:14$/],
    [
      'the values file that holds it',
      ['{{- with .Values.lifecycle }}', 'lifecycle:', '  {{- toYaml . | nindent 12 }}', '{{- end }}'],
      /^chart\/values-eu.yaml:3$/,
    ],
  ])('points at %s', async ([, container, place], t) => {
    const { places } = await check(folderOf(t, chartWith(container)), ['-'], { stdin: output(hook) })
    t.expect(places).toEqual([t.expect.stringMatching(place)])
  })

  test('stays on standard input if the chart is elsewhere', async (t) => {
    const { places } = await check(folderOf(t, {}), ['-'], { stdin: output([sleepFor(60)]) })
    t.expect(places).toEqual(['<stdin>:14'])
  })

  test('obeys an ignore comment that a helper template wrote', async (t) => {
    const stdin = output(['# lameduck-ignore: prestop-exceeds-grace', ...hook])
    const { workloads, places } = await check(folderOf(t, chartWith(['{{ include "hook" . }}'])), ['-'], { stdin })
    t.expect([workloads.length, places]).toEqual([1, []])
  })
})
