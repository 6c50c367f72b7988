import { describeOrigin, describePlace, type Fact } from '../check/fact.js'
import type { Workload, WorkloadContainer } from '../check/workload.js'
import { oneLine } from '../terminal/text.js'
import type { DrillFlags } from './drill-flags.js'
import type { ContainerSettings } from './drill-image.js'
import { usageError } from './usage.js'

/** Reads how the deployment files run their image. A command from the command line replaces the files' command. */
export function containerOf(main: WorkloadContainer, command: string[], given: Readonly<Record<string, string>>) {
  const env: Record<string, string> = {}
  for (const [name, fact] of ownVariables(main)) {
    if (name in given) continue
    if (fact.value !== undefined) env[name] = fact.value
    else if (name.startsWith('LAMEDUCK_')) {
      throw usageError(oneLine(`${name} is unknown (${describeOrigin(fact)}). Give it with --env.`))
    }
  }
  const settings: ContainerSettings = {
    entrypoint: wordsOf(main.entrypoint, 'entrypoint', 'Drill with --image, and without --from.'),
    init: main.init !== undefined,
    ports: main.ports,
    probedPort: (main.readiness?.path ? main.readiness : main.liveness)?.port,
  }
  return {
    env,
    settings,
    command: command.length > 0 ? command : [...(wordsOf(main.args, 'command', 'Give it after "--".') ?? [])],
  }
}

/** Leaves out the variables of a Dockerfile, since the image that is drilled has its own, which may be newer. */
const ownVariables = (main: WorkloadContainer) => main.withoutImage?.env ?? main.env

function wordsOf(words: Fact<readonly string[]> | undefined, what: string, fix: string): readonly string[] | undefined {
  if (words?.how !== 'unknown') return words?.value
  throw usageError(oneLine(`The container's ${what} is unknown (${describeOrigin(words)}). ${fix}`))
}

/** Lists the settings in the deployment files that affect the stop or the start, and that the drill leaves out. */
export function notRehearsed(workload: Workload, flags: DrillFlags, given: Readonly<Record<string, string>>): string[] {
  const [main, ...others] = workload.containers
  if (!main) return []
  const isImage = flags.image !== undefined
  const { readiness, liveness, preStop, moreEnv, init } = main
  const unset = [...ownVariables(main)].filter(([name, fact]) => fact.value === undefined && !(name in given))
  const beside = [...new Set([...others, ...workload.sidecars].map(({ name }) => name))]
  const command = main.entrypoint ?? main.args
  const onOtherPort = readiness?.path && readiness.port && main.ports?.some((port) => port !== readiness.port)
  return [
    preStop && `what the preStop hook does (${describeOrigin(preStop)}). The drill only waits in its place`,
    beside.length > 0 && `the containers beside it: ${beside.join(', ')}`,
    readiness &&
      !readiness.path &&
      !flags.ready &&
      `the readiness probe (${describePlace(readiness.at)}), which is not HTTP`,
    liveness &&
      !liveness.path &&
      !flags.live &&
      `the liveness probe (${describePlace(liveness.at)}), which is not HTTP`,
    readiness?.path && liveness?.path && readiness.port !== liveness.port && "the liveness probe's own port",
    main.signalsAll && 'the signal to every process. The drill signals the top one',
    !isImage && init && `the init (${describePlace(init)}). --image runs it`,
    !isImage && command && `the container's command (${describeOrigin(command)}). --image runs it`,
    !isImage &&
      onOtherPort &&
      !flags['probe-port'] &&
      `the probes' port, ${readiness.port}. If it is a second one, give --probe-port`,
    isImage &&
      unset.length > 0 &&
      `variables of unknown value: ${unset.map(([name]) => name).join(', ')}. Give them with --env`,
    isImage && main.configFiles?.length && `mounted files: ${main.configFiles.map(({ name }) => name).join(', ')}`,
    main.runtimeSettings?.length && `how the container is run: ${main.runtimeSettings.join(', ')}`,
    moreEnv && `the variables that come from ${describePlace(moreEnv)}, which could not be read`,
  ].filter((line) => typeof line === 'string' && line !== '') as string[]
}
