import { signalName } from '../../programs/signal-name.js'
import { lastLines, oneLine } from '../../terminal/text.js'
import { CannotRun } from '../errors.js'
import { type ContainerEngine, ENGINES } from '../target.js'
import { callEngine } from './engine.js'

/** An image that an engine on this machine holds. */
export interface FoundImage {
  readonly engine: ContainerEngine
  readonly name: string
  /** Replicas are created from the id, so that a build during the drill does not change them. */
  readonly id: string
  /** The TCP ports that the image exposes. */
  readonly exposed: readonly number[]
  /** The environment variables that the image sets. */
  readonly env: Readonly<Record<string, string>>
  readonly stopSignal: string | undefined
}

interface Inspection {
  Id: string
  Config?: { ExposedPorts?: Record<string, unknown> | null; Env?: string[] | null; StopSignal?: string } | null
}

/** Looks for the image in the chosen engine, or else in each engine in turn. Nothing is pulled or built. */
export async function findImage(name: string, chosen?: ContainerEngine): Promise<FoundImage> {
  const problems: string[] = []
  let working: ContainerEngine | undefined
  for (const engine of chosen ? [chosen] : ENGINES) {
    const inspection = await callEngine(engine, ['image', 'inspect', name]).catch(() => undefined)
    if (inspection) return imageFrom(engine, name, JSON.parse(inspection.stdout)[0])
    try {
      await callEngine(engine, ['info'])
      working ??= engine
    } catch (error) {
      const { message, output } = error as CannotRun
      problems.push(
        oneLine(`${engine}: ${/not found/.test(message) ? 'not installed' : (lastLines(output, 1)[0] ?? message)}`),
      )
    }
  }
  if (working) {
    const shown = oneLine(name)
    throw new CannotRun(
      `${working} has no image "${shown}", and the drill pulls and builds nothing. ` +
        `Run "${working} build -t ${shown} ." or "${working} pull ${shown}" first.`,
    )
  }
  const check = (chosen ? [chosen] : ENGINES).map((engine) => `"${engine} info"`).join(' or ')
  throw new CannotRun(
    [`--image needs a container engine. Install or start one, until ${check} works.`, ...problems].join('\n  '),
  )
}

function imageFrom(engine: ContainerEngine, name: string, { Id, Config }: Inspection): FoundImage {
  const ports = Object.keys(Config?.ExposedPorts ?? {}).filter((port) => /^\d+(\/tcp)?$/.test(port))
  return {
    engine,
    name,
    id: Id,
    exposed: ports.map((port) => Number.parseInt(port, 10)),
    env: Object.fromEntries((Config?.Env ?? []).map((entry) => entry.split(/=(.*)/s, 2))),
    stopSignal: signalName(Config?.StopSignal) ?? (Config?.StopSignal || undefined),
  }
}
