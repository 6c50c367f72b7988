import { readFileSync } from 'node:fs'
import { basename } from 'node:path'
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js'
import { type FoundImage, findImage } from '../drill/replicas/image.js'
import { ENGINES, type TargetOptions } from '../drill/target.js'
import { signalName } from '../programs/signal-name.js'
import { oneLine } from '../terminal/text.js'
import { probePortFrom } from './drill-flag-values.js'
import type { DrillFlags } from './drill-flags.js'
import { usageError } from './usage.js'

const VARIABLE_NAME = /^[a-z_][\w.-]*$/i

/** What deployment files say of a container, beyond what a flag can give. */
export interface ContainerSettings {
  readonly entrypoint?: readonly string[] | undefined
  readonly init?: boolean
  /** The ports that the container declares. `probedPort` is the port of its probes. */
  readonly ports?: readonly number[] | undefined
  readonly probedPort?: number | undefined
}

/** Finds the image, and completes the flags with its stop signal and its ports. */
export async function readImage(
  given: DrillFlags,
  env: Readonly<Record<string, string>>,
  settings: ContainerSettings = {},
): Promise<{ flags: DrillFlags; image: TargetOptions['image'] }> {
  const { image: name } = given
  if (name === undefined) return { flags: given, image: undefined }
  if (!/^[a-z0-9][\w.:/@-]*$/i.test(name))
    throw usageError(oneLine(`"${name}" is not the name of an image. Give --image <name>.`))
  const engine = ENGINES.find((each) => each === given.engine)
  if (given.engine !== undefined && !engine)
    throw usageError(`--engine is "${given.engine}". Give one of: ${ENGINES.join(', ')}.`)
  const found = await findImage(name, engine)
  if (given.signal === undefined && found.stopSignal && !signalName(found.stopSignal)) {
    throw usageError(
      oneLine(`The drill cannot send the image's STOPSIGNAL, ${found.stopSignal}. Give --signal <name>.`),
    )
  }

  const variables = { ...found.env, ...env }
  const probed = given['probe-port'] ?? settings.probedPort?.toString() ?? (variables.LAMEDUCK_PROBE_PORT || undefined)
  // If `--probe-port` names a variable that the container already has, the variable's value is the port.
  const probePort = given.worker || probed === undefined ? undefined : variables[probed] || probed
  if (probePort !== undefined) probePortFrom(probePort, true)
  const port = given.worker
    ? 0
    : portOf(given.port, found, [settings.ports ?? [], found.exposed], Number(probePort), variables.PORT)
  const flags = { ...given }
  const signal = given.signal ?? found.stopSignal
  if (signal !== undefined) flags.signal = signal
  if (probePort !== undefined && Number(probePort) !== port) flags['probe-port'] = probePort
  else delete flags['probe-port']
  const { entrypoint, init = false } = settings
  return { flags, image: { engine: found.engine, name, id: found.id, port, entrypoint, init } }
}

function portOf(
  flag: string | undefined,
  image: FoundImage,
  lists: (readonly number[])[],
  probePort: number,
  variable = '',
): number {
  const isPort = (text: string) => /^\d+$/.test(text) && Number(text) >= 1 && Number(text) <= 65_535
  if (flag !== undefined && !isPort(flag))
    throw usageError(`--port is "${flag}". Give the container's port, as in: 3000`)
  if (flag !== undefined) return Number(flag)
  const declared = lists.find((ports) => ports.length > 0) ?? []
  if (isPort(variable) && (declared.length === 0 || declared.includes(Number(variable)))) return Number(variable)
  const [only, ...others] = declared.length > 1 ? declared.filter((port) => port !== probePort) : declared
  if (only !== undefined && others.length === 0) return only
  const problem = only === undefined ? 'exposes no port' : `has the ports ${declared.join(', ')}`
  throw usageError(`${image.name} ${problem}. Give the one that serves requests with --port <n>, or add --worker.`)
}

/**
 * Reads `--env-file` and then `--env`, which wins. As in Docker, a name with no value takes its value from the drill's
 * environment. No error quotes a value.
 */
export function variablesFrom({ env = [], 'env-file': files = [] }: DrillFlags): Record<string, string> {
  const entries = [
    ...files.flatMap((file) =>
      linesOf(file).flatMap((line, index) =>
        /^(#|$)/.test(line) ? [] : [{ line: withPlainValue(line), where: `Line ${index + 1} of ${file}` }],
      ),
    ),
    ...env.map((line, index) => ({ line, where: `--env number ${index + 1}` })),
  ]
  const variables: Record<string, string> = {}
  for (const { line, where } of entries) {
    const [name = '', value = process.env[name]] = line.split(/=(.*)/s, 2)
    if (!VARIABLE_NAME.test(name)) throw usageError(oneLine(`${where} is not valid. Write it as NAME=value.`))
    if (value === undefined)
      throw usageError(oneLine(`${where} has no "=", and the drill's environment has no such variable.`))
    variables[name] = value
  }
  return variables
}

/** Reads a line as Compose and dotenv do, dropping `export`, the quotes around the value and a trailing comment. */
function withPlainValue(line: string): string {
  const [name = '', value] = line.replace(/^export\s+/, '').split(/\s*=(.*)/s, 2)
  if (value === undefined) return name
  return `${name}=${/^\s*(["'])(.*?)\1\s*(#.*)?$/.exec(value)?.[2] ?? value.replace(/\s#.*/, '').trim()}`
}

function linesOf(file: string): string[] {
  try {
    return legacyHookDecode(readFileSync(file), 'utf-8')
      .split(/\r\n?|\n/)
      .map((line) => line.trim())
  } catch (error) {
    throw usageError(oneLine(`--env-file cannot be read: ${(error as Error).message}`))
  }
}

/** Refuses `docker run` and the like. The drill would signal the engine's client, and leave the containers running. */
export function refuseEngineCommand(command: readonly string[]): void {
  const [program = '', ...args] = basename(command[0] ?? '') === 'sudo' ? command.slice(1) : command
  const engine = basename(program)
  if (!/^(docker|podman|nerdctl)(-compose)?$/.test(engine) || !args.some((word) => /^(run|start|up)$/.test(word)))
    return
  throw usageError(
    `The drill would stop the ${engine} client, and leave its containers running. Drill the image itself: lameduck drill --image <name>`,
  )
}
