import { type ExecFileException, execFile } from 'node:child_process'
import { accessSync, constants, mkdtempSync, statSync, writeFileSync } from 'node:fs'
import { delimiter, isAbsolute, join } from 'node:path'
import type { ValuesFile } from './charts.js'
import type { TempFolder } from './temp-folder.js'

export const MAX_RENDER_MS = 30_000
const MAX_OUTPUT_BYTES = 16 * 1024 * 1024
/** Some builds of Helm assume Kubernetes 1.20, for which charts leave out native sidecars and the `sleep` hook. */
const KUBERNETES_VERSION = '1.33.0'

const MISSING_IMAGE =
  /<\$?\.Values\.((?:\w+\.)*image)\.(repository|name|tag)>:\s+nil pointer evaluating interface \{\}\.\2/
const CANNOT_START = 'the helm on PATH failed to run with an empty environment'
const TOO_OLD = 'this Helm is older than 3.16'

/** Helm's own message may quote a secret, so only its kind is shown. */
const CAUSES: readonly (readonly [RegExp, string])[] = [
  [/unknown flag/, TOO_OLD],
  [/execution error at/, 'the chart requires a value, or refuses one'],
  [/missing in charts\//, 'a dependency is missing'],
  [/no template "/, 'a named template is missing'],
  [/nil pointer/, 'a value is missing'],
  [/YAML parse error/, 'its output is not valid YAML'],
  [/parse error/, 'a template is not valid'],
  [/requires kubeVersion/, `it does not accept Kubernetes ${KUBERNETES_VERSION}`],
  [/failed to parse|cannot load values/, 'a values file is not valid YAML'],
  [/Chart\.yaml|chart\.metadata/, 'Chart.yaml is not valid'],
]

export interface RenderRequest {
  readonly helm: string
  /** The folder holds the chart's copy, under the name `chart`. */
  readonly temp: TempFolder
  readonly chartName: string
  readonly hasArchives: boolean
  readonly values: readonly Pick<ValuesFile, 'text'>[]
  readonly timeoutMs: number
}

export type RenderResult =
  | { readonly output: string; readonly problem?: undefined }
  | {
      readonly problem: string
      readonly needsValues: boolean
      readonly cannotStart: boolean
      /** The path under `.Values` of an image that no values file has. */
      readonly missingImage: string | undefined
    }

/** A relative entry of PATH is passed over, because it would run a program from the repository. */
export function findHelm(): string | undefined {
  const name = process.platform === 'win32' ? 'helm.exe' : 'helm'
  const folders = (process.env.PATH ?? '').split(delimiter).filter((folder) => isAbsolute(folder))
  return folders.map((folder) => join(folder, name)).find(isProgram)
}

function isProgram(path: string): boolean {
  try {
    accessSync(path, constants.X_OK)
    return statSync(path).isFile()
  } catch {
    return false
  }
}

/** Renders a chart. An image that the values leave out for CI to set is given as a variable, which is read as unknown. */
export async function render(request: RenderRequest): Promise<RenderResult> {
  const result = await runHelm(request)
  if (result.problem === undefined || result.missingImage === undefined) return result
  const image = { repository: '$IMAGE', name: '$IMAGE', tag: '$TAG' }
  const layer = result.missingImage.split('.').reduceRight<object>((inner, key) => ({ [key]: inner }), image)
  return runHelm({ ...request, values: [{ text: JSON.stringify(layer) }, ...request.values] })
}

/** Runs `helm template`. With an empty home and no other variable, Helm finds no plugin, cluster or credential. */
function runHelm(request: RenderRequest): Promise<RenderResult> {
  const { helm, temp, chartName, hasArchives, values, timeoutMs } = request
  const home = mkdtempSync(join(temp.folder, 'home-'))
  // Helm splits a path at a comma, and takes a path with a scheme for a URL, so the values files get plain names.
  for (const [index, { text }] of values.entries()) writeFileSync(join(home, `${index}.yaml`), text)
  const args = [
    ...['template', releaseNameOf(chartName), join(temp.folder, 'chart')],
    ...['--skip-tests', '--enable-dns=false', `--kube-version=${KUBERNETES_VERSION}`],
    ...(hasArchives ? ['--skip-schema-validation'] : []),
    ...values.map((_, index) => `--values=${index}.yaml`),
  ]
  const env = { HOME: home, HELM_CACHE_HOME: home, HELM_CONFIG_HOME: home, HELM_DATA_HOME: home }
  const options = { cwd: home, env, timeout: timeoutMs, killSignal: 'SIGKILL', maxBuffer: MAX_OUTPUT_BYTES } as const
  return new Promise((resolve) => {
    execFile(helm, args, { ...options, signal: temp.signal }, (error, output, stderr) => {
      if (!error) return resolve({ output: output.replace(/\r\n?/g, '\n') })
      const needsValues = /execution error at|nil pointer/.test(stderr)
      const problem = describeFailure(error, stderr, timeoutMs)
      resolve({
        problem,
        needsValues,
        missingImage: MISSING_IMAGE.exec(stderr)?.[1],
        cannotStart: problem === CANNOT_START || problem === TOO_OLD,
      })
    }).stdin?.end()
  })
}

/** A release that has the chart's name gives its workloads that name too, which links them to their source. */
function releaseNameOf(chartName: string): string {
  return /^[a-z\d]([a-z\d-]{0,51}[a-z\d])?$/.test(chartName) ? chartName : 'release'
}

function describeFailure({ code, killed }: ExecFileException, stderr: string, timeoutMs: number): string {
  if (code === 'ERR_CHILD_PROCESS_STDIO_MAXBUFFER') return `its output is over ${MAX_OUTPUT_BYTES / 2 ** 20} MiB`
  if (killed) return `Helm took over ${timeoutMs / 1000}s`
  if (!/^Error: /m.test(stderr)) return CANNOT_START
  const cause = CAUSES.find(([pattern]) => pattern.test(stderr))?.[1] ?? 'Helm reports an error'
  const place = /\/(templates\/[\w./-]+\.(?:ya?ml|tpl|txt)(?::\d+)?)/.exec(stderr)?.[1]
  return place ? `${cause}, at ${place}` : cause
}
