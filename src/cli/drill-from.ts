import { describeOrigin, type Fact } from '../check/fact.js'
import { openRepository } from '../check/files/open.js'
import { readWorkloads } from '../check/read.js'
import type { Probe, Workload, WorkloadContainer } from '../check/workload.js'
import { DRILL_PLATFORMS } from '../drill/plan.js'
import { signalName } from '../programs/signal-name.js'
import { oneLine } from '../terminal/text.js'
import { type DrillFlags, type Flag, hasEffect } from './drill-flags.js'
import { containerOf, notRehearsed } from './drill-from-container.js'
import type { ContainerSettings } from './drill-image.js'
import { inputFrom } from './input.js'
import { usageError } from './usage.js'

const MAX_LISTED = 20

export interface Deployment {
  /** The flags from the command line, completed with values from the deployment files. */
  readonly flags: DrillFlags
  readonly env: Record<string, string>
  readonly command: string[]
  readonly settings: ContainerSettings | undefined
  /** Tells the user what was taken from the files and what was not. The text holds no variable's value. */
  readonly description: string
}

export async function readDeployment(
  path: string,
  given: DrillFlags,
  command: string[],
  variables: Readonly<Record<string, string>>,
): Promise<Deployment> {
  const chosen = await chooseWorkload(path, given)
  const workload = given.grpc ? withHealthProbes(chosen) : chosen
  const [main] = workload.containers
  const onKubernetes = (given.platform ?? workload.platform) === 'kubernetes'
  const isImage = given.image !== undefined || command.length === 0
  // Each value is read only if its flag is missing, so that a flag can stand in for a value that is unknown.
  const sources: [Flag, () => string | undefined][] = [
    ['image', () => (isImage ? imageNameOf(workload) : undefined)],
    ['platform', () => platformOf(workload)],
    ['grace', () => timeOf(workload.grace, 'grace period', '--grace')],
    [
      'pre-stop',
      () => (onKubernetes && main?.preStop ? timeOf(main.preStop, 'preStop hook', '--pre-stop') : undefined),
    ],
    ['signal', () => signalOf((isImage ? (main?.withoutImage ?? main) : main)?.stopSignal)],
    ['ready', () => pathOf(main?.readiness)],
    [
      'live',
      () => (main?.readiness?.path && main.readiness.port !== main.liveness?.port ? undefined : pathOf(main?.liveness)),
    ],
  ]
  const taken = sources
    .filter(([flag]) => given[flag] === undefined && hasEffect(flag, given))
    .map(([flag, read]) => [flag, read()] as const)
    .filter(([, value]) => value !== undefined)
  const container = isImage && main ? containerOf(main, command, variables) : undefined
  const env = container?.env ?? variablesOf(main, variables)
  const flags = { ...given, ...Object.fromEntries(taken) }
  const parts = [...taken.map(([flag, value]) => `--${flag} ${value?.split('?')[0]}`), ...Object.keys(env)]
  return {
    flags,
    env,
    command: container?.command ?? command,
    settings: container?.settings,
    description: [
      `From ${workload.name} (${placeOf(workload)}): ${parts.join(' ') || 'nothing that no flag gives'}`,
      ...notRehearsed(workload, flags, variables).map((line) => `Not rehearsed: ${line}.`),
    ]
      .map(oneLine)
      .join('\n'),
  }
}

async function chooseWorkload(path: string, { workload: name, values }: DrillFlags): Promise<Workload> {
  const repository = openRepository(await inputFrom([path]))
  const all = (await readWorkloads(repository, { values })).filter(({ platform }) => platform !== 'image')
  if (all.length === 0) {
    const skipped = repository.skipped
      .slice(0, MAX_LISTED)
      .map(({ file, line, reason }) => `Skipped ${file}:${line}: ${reason}`)
    throw usageError([`--from found no workload in ${path}.`, ...skipped].map(oneLine).join('\n'))
  }
  const named = all.filter((workload) => name === undefined || workload.name === name)
  const [only] = named
  if (!only) throw usageError(`--workload is "${name}". Give one of:\n${list(all)}`)
  if (named.length === 1) return only
  const remedy = named.some((workload) => workload.name !== only.name)
    ? 'Choose one with --workload <name>'
    : 'Give --from the file of just one, or --values for a chart'
  throw usageError(`--from found ${named.length} workloads. ${remedy}:\n${list(named)}`)
}

function list(workloads: Workload[]): string {
  const lines = workloads
    .slice(0, MAX_LISTED)
    .map((workload) => `  ${oneLine(`${workload.name} (${placeOf(workload)})`)}`)
  return [...lines, ...(workloads.length > MAX_LISTED ? [`  and ${workloads.length - MAX_LISTED} more`] : [])].join(
    '\n',
  )
}

const placeOf = ({ at }: Workload) => `${at.file}:${at.line}`

function platformOf({ platform }: Workload): string {
  if (DRILL_PLATFORMS.some((each) => each === platform)) return platform
  throw usageError(`The drill has no model of ${platform}. Give --platform compose, which also signals at once.`)
}

function imageNameOf({ name, containers }: Workload): string {
  const image = containers[0]?.image
  if (image && !/[${]/.test(image)) return image
  throw usageError(
    oneLine(`The files name no image for ${name}. Give --image <name>, or the command that starts it after "--".`),
  )
}

function timeOf(time: Fact<number>, what: string, flag: string): string {
  if (time.value !== undefined && Number.isFinite(time.value)) return `${time.value / 1000}s`
  const problem = time.value === undefined ? 'is unknown' : 'has no limit'
  throw usageError(oneLine(`The length of the ${what} ${problem} (${describeOrigin(time)}). Give ${flag} <time>.`))
}

function signalOf(signal: Fact<string> | undefined): string | undefined {
  if (!signal) return undefined
  const name = signalName(signal.value)
  if (name) return name
  throw usageError(oneLine(`The stop signal is unknown (${describeOrigin(signal)}). Give --signal <name>.`))
}

/** Gives each gRPC probe the text that `--ready` takes in place of a path. */
function withHealthProbes(workload: Workload): Workload {
  const named = (probe: Probe | undefined) =>
    probe?.grpcService === undefined
      ? probe
      : { ...probe, path: probe.grpcService ? `grpc:${probe.grpcService}` : 'grpc' }
  const containers = workload.containers.map((each) => ({
    ...each,
    readiness: named(each.readiness),
    liveness: named(each.liveness),
  }))
  return { ...workload, containers }
}

function pathOf(probe: Probe | undefined): string | undefined {
  return probe?.grpcService === undefined ? probe?.path?.replace(/^\/?/, '/') : probe.path
}

/** Reads the container's `LAMEDUCK_` variables. A variable in the drill's own environment wins, as a flag does. */
function variablesOf(
  container: WorkloadContainer | undefined,
  given: Readonly<Record<string, string>>,
): Record<string, string> {
  const env: Record<string, string> = {}
  for (const [name, fact] of container?.env ?? []) {
    // Replicas share this machine, and each gets a port of its own.
    if (name.endsWith('_PORT')) continue
    if (!name.startsWith('LAMEDUCK_') || name in given || process.env[name] !== undefined) continue
    if (fact.value === undefined) {
      throw usageError(oneLine(`${name} is unknown (${describeOrigin(fact)}). Set it in the drill's environment.`))
    }
    env[name] = fact.value
  }
  return env
}
