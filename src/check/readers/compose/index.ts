// Turns each Compose service into a workload. services.ts finds the definitions that Compose would merge into a
// service, and this file reads the settings from them.

import { posix } from 'node:path'
import { PLATFORMS } from '../../../lifecycle/platforms.js'
import { byDefault, type Fact, type SourcePlace, stated, unknown } from '../../fact.js'
import type { Repository } from '../../files/repository.js'
import type { Tree } from '../../files/tree.js'
import { splitWords } from '../../shell.js'
import type { Misplaced, Mount, Workload, WorkloadContainer } from '../../workload.js'
import { goDuration } from '../durations.js'
import { interpolate, interpolated, parseEnvFile, splitPair, type Variables } from '../variables.js'
import { type ComposeService, composeServices } from './services.js'

const RUNTIME_SETTINGS = [
  'user',
  'read_only',
  'cap_drop',
  'volumes',
  'tmpfs',
  'mem_limit',
  'cpus',
  'working_dir',
  'pid',
]

const DEVELOPMENT_TARGET = /(^|[-_])(dev|develop|development|debug|local)([-_]|$)/i
/** These folders of a build context hold source code. The first is the context itself. */
const SOURCE_FOLDERS = ['.', 'src', 'app', 'lib']

type EnvFiles = (path: string) => Variables | undefined

const WRONG_PARENTS = [
  ['deploy'],
  ['deploy', 'update_config'],
  ['deploy', 'restart_policy'],
  ['build'],
  ['healthcheck'],
]
const STOP_KEYS = ['stop_grace_period', 'stop_signal', 'init']
const MISSPELT_GRACE = ['stop-grace-period', 'stopGracePeriod', 'stop_timeout', 'terminationGracePeriodSeconds']

export function composeWorkloads(documents: readonly Tree[], repository: Repository): Workload[] {
  const parsed = new Map<string, Variables>()
  const envFiles: EnvFiles = (path) => {
    if (!parsed.has(path) && repository.has(path)) parsed.set(path, parseEnvFile(path, repository.read(path) ?? ''))
    return parsed.get(path)
  }
  const workloads = composeServices(documents, repository).map((service) => workloadOf(service, envFiles))
  // A file's services are started together, so one development build marks the whole stack.
  const stacks = new Set(workloads.filter(isBuiltForDevelopment).map(({ at }) => at.file))
  return workloads.map((each) => ({ ...each, development: stacks.has(each.at.file) || mountsItsSource(each) }))
}

function isBuiltForDevelopment({ containers }: Workload): boolean {
  return containers.some(
    ({ build }) => DEVELOPMENT_TARGET.test(build?.target ?? '') || /\.dev(elopment)?$/i.test(build?.dockerfile ?? ''),
  )
}

function mountsItsSource({ containers }: Workload): boolean {
  return containers.some(({ build, mounts = [] }) =>
    mounts.some(({ source }) => build && SOURCE_FOLDERS.some((name) => source === posix.join(build.context, name))),
  )
}

function workloadOf({ name, layers, at, awaited }: ComposeService, envFiles: EnvFiles): Workload {
  const variables = envFiles(beside(at, '.env')) ?? new Map()
  const find = (...path: string[]) => layers.map((layer) => layer.get(...path)).findLast((item) => item.exists)
  const fact = (item: Tree | undefined) => item && interpolated(item.text ?? '', item.at, variables)
  const text = (item: Tree | undefined) =>
    item?.text === undefined ? undefined : interpolate(item.text, variables).text
  const command = (item: Tree | undefined) =>
    item && stated(item.isList ? item.items().map((each) => text(each) ?? '') : splitWords(text(item) ?? ''), item.at)
  const unseen = layers[0]?.get('extends')
  const serves = ['ports', 'expose', 'healthcheck'].some((key) => find(key))
  const restart = text(find('restart') ?? find('deploy', 'restart_policy', 'condition')) ?? ''
  const init = fact(find('init'))
  return {
    name,
    kind: 'Compose service',
    platform: 'compose',
    at,
    grace: graceOf(fact(find('stop_grace_period')), unseen?.exists ? unseen.at : undefined),
    job: awaited || /-job$/.test(find('deploy', 'mode')?.text ?? '') || (!serves && /^(no|none)$/.test(restart)),
    mayBeJob:
      !!(find('entrypoint') ?? find('command') ?? find('profiles')) &&
      !serves &&
      !/^(always|unless-stopped)$/.test(restart),
    containers: [
      {
        name,
        at,
        role: 'app',
        image: text(find('image')),
        ...buildOf(layers, text),
        workdir: text(find('working_dir')),
        entrypoint: command(find('entrypoint')),
        args: command(find('command')),
        init: /^(true|yes|on)$/i.test(init?.value ?? '') ? init?.at : undefined,
        stopSignal: fact(find('stop_signal')),
        mounts: mountsOf(layers, text),
        runtimeSettings: RUNTIME_SETTINGS.filter((key) => find(key)),
        ...environmentOf(layers, variables, envFiles),
      },
    ],
    sidecars: [],
    misplaced: layers.flatMap((layer) => misplacedIn(layer, name)),
  }
}

function graceOf(period: Fact<string> | undefined, unseenParent: SourcePlace | undefined): Fact<number> {
  if (!period && unseenParent) return unknown('it extends a service that was not found', unseenParent)
  if (!period) return byDefault(PLATFORMS.compose.gracePeriod, 'Compose default')
  return goDuration(period)
}

function buildOf(
  layers: readonly Tree[],
  text: (item: Tree | undefined) => string | undefined,
): Pick<WorkloadContainer, 'build'> {
  const builds = layers.map((layer) => layer.get('build')).filter((build) => build.exists)
  const [first] = builds
  if (!first) return {}
  const option = (key: string) => text(builds.map((build) => build.get(key)).findLast((item) => item.exists))
  const given = builds.map((build) => (build.isMap ? build.get('context') : build)).findLast((item) => item.exists)
  const context = beside((given ?? first).at, text(given) ?? '.')
  // An inline Dockerfile is not read, and the file of the default name must not stand in for it.
  const dockerfile = option('dockerfile_inline') ? '' : posix.join(context, option('dockerfile') ?? 'Dockerfile')
  return { build: { context, dockerfile, target: option('target') } }
}

/**
 * Lists the bind mounts of the repository's own files, whose sources start with a dot. Named volumes and absolute paths
 * lead outside the repository.
 */
function mountsOf(layers: readonly Tree[], text: (item: Tree) => string | undefined): Mount[] {
  return layers
    .flatMap((layer) => layer.get('volumes').items())
    .flatMap((volume) => {
      const long = [text(volume.get('source')), text(volume.get('target'))]
      const [source, target] = volume.isMap ? long : (text(volume) ?? '').split(':')
      if (!source?.startsWith('.') || !target) return []
      return { source: beside(volume.at, source), target: posix.resolve('/', target) }
    })
}

function environmentOf(
  layers: readonly Tree[],
  variables: Variables,
  envFiles: EnvFiles,
): Pick<WorkloadContainer, 'env' | 'moreEnv'> {
  const env = new Map<string, Fact<string>>()
  let moreEnv: SourcePlace | undefined
  for (const files of layers.map((layer) => layer.get('env_file')).filter((item) => item.exists)) {
    for (const file of files.isList ? files.items() : [files]) {
      const values = envFiles(beside(file.at, interpolate(file.text ?? file.get('path').text ?? '', variables).text))
      if (!values) moreEnv = file.at
      for (const [name, value] of values ?? []) env.set(name, value)
    }
  }
  const set = (name: string, value: string | undefined, at: SourcePlace) => {
    const passedOn = variables.get(name) ?? unknown('taken from the shell', at)
    env.set(name, value === undefined ? passedOn : interpolated(value, at, variables))
  }
  for (const environment of layers.map((layer) => layer.get('environment'))) {
    for (const [name, item] of environment.entries()) set(name, item.text, item.at)
    for (const item of environment.items()) {
      const [name, value] = splitPair(item.text ?? '')
      if (name) set(name, value, item.at)
      else if (value) set(value, undefined, item.at)
    }
  }
  return { env, moreEnv }
}

function misplacedIn(service: Tree, name: string): Misplaced[] {
  const nested = WRONG_PARENTS.flatMap((path) =>
    STOP_KEYS.map((key) => ({ key, item: service.get(...path, key), right: key })),
  )
  const misspelt = MISSPELT_GRACE.map((key) => ({ key, item: service.get(key), right: 'stop_grace_period' }))
  const inEnv = {
    key: 'stop_grace_period',
    item: service.get('environment', 'stop_grace_period'),
    right: 'stop_grace_period',
  }
  return [...nested, ...misspelt, inEnv]
    .filter(({ item }) => item.exists)
    .map(({ key, item, right }) => ({ key, at: item.at, belongs: `services.${name}.${right}` }))
}

function beside({ file }: SourcePlace, path: string): string {
  return posix.join(file, '..', path, '.').replace(/\/$/, '')
}
