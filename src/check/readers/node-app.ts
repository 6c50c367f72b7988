import { posix } from 'node:path'
import { parseDuration } from '../../common/duration.js'
import { messageOf } from '../../common/errors.js'
import { splitList } from '../../common/text.js'
import { KEEP_ALIVE_MS } from '../../http/watch-server.js'
import { type Budget, resolveBudget } from '../../lifecycle/budget.js'
import { PLATFORMS } from '../../lifecycle/platforms.js'
import { byDefault, type Fact, stated, unknown } from '../fact.js'
import type { Repository } from '../files/repository.js'
import type { LameduckSearch } from '../link/node/lameduck-search.js'
import type { App, Misplaced, Workload, WorkloadContainer } from '../workload.js'

const GRACE_PERIOD = 'LAMEDUCK_GRACE_PERIOD'
const DRAIN_DELAY = 'LAMEDUCK_DRAIN_DELAY'
const DRAIN_LIMIT = 'LAMEDUCK_DRAIN_LIMIT'
const DURATIONS = [GRACE_PERIOD, DRAIN_DELAY, DRAIN_LIMIT]
const SIGNALS = 'LAMEDUCK_SIGNALS'
export const READY_PATH = 'LAMEDUCK_READY_PATH'
export const PROBE_PORT = 'LAMEDUCK_PROBE_PORT'
const LIVE_PATH = 'LAMEDUCK_LIVE_PATH'
const VARIABLES = [...DURATIONS, SIGNALS, READY_PATH, LIVE_PATH, PROBE_PORT, 'LAMEDUCK_APP_PORT']
/** For a misspelt variable, the first pattern that fits the name after the prefix tells which variable was meant. */
const LIKELY_VARIABLES: readonly [RegExp, string][] = [
  [/^(?=.*(DRAIN|DELAY))(?=.*(LIM|MAX|TIMEOUT))/i, DRAIN_LIMIT],
  [/DRAIN|DELAY/i, DRAIN_DELAY],
  [/SIGNAL/i, SIGNALS],
  [/GRA[CS]|PERIOD|SHUTDOWN|TIMEOUT/i, GRACE_PERIOD],
  [/^READ(Y|INESS)/i, READY_PATH],
  [/^LIVE/i, LIVE_PATH],
  [/^(PROBES?|HEALTH)_?PORT/i, PROBE_PORT],
]
const NODE_PROGRAM = /^(node(js|mon)?|np[mx]|yarn|pnpm|tsx|ts-node|next|nest|fastify|pm2(-runtime)?)\b|\.[cm]?js$/

export function runsNode(container: WorkloadContainer): boolean {
  return container.signalPath?.some((hop) => NODE_PROGRAM.test(hop.program)) ?? false
}

export function nodeApp(
  workload: Workload,
  container: WorkloadContainer,
  repository: Repository,
  search: LameduckSearch,
): App | undefined {
  const { project, preloadedAt } = container
  const misplaced = misspelt(container)
  const hasVariable = misplaced.length > 0 || VARIABLES.some((name) => container.env.has(name))
  // A preload that is stated in the workload's own file does not depend on a link to a source.
  const certain = hasVariable || preloadedAt?.file === container.at.file || (project?.certain ?? true)
  const path = project && posix.join(project.folder, 'package.json')
  const hasManifest = path !== undefined && repository.has(path)
  // A package.json may only build the files that another program serves.
  const runsAnother = !runsNode(container) && container.signalPath?.at(-1)?.kind === 'app'
  const manifest = hasManifest && !runsAnother ? repository.documents(path)[0] : undefined
  const isInstalled = manifest?.get('dependencies', 'lameduck').exists ?? false
  if (preloadedAt || hasVariable || isInstalled) {
    const loaded = preloadedAt ? 'yes' : project && manifest ? search.isLoaded(container, project.folder) : 'maybe'
    // A published package may create the lifecycle, so the variables are judged even if the source loads none.
    if (loaded !== 'no' || hasVariable) {
      return { ...lameduckBudget(workload, container), certain, misplaced, isAssumed: loaded !== 'yes' }
    }
  }
  if (!hasManifest || !runsNode(container)) return undefined
  const keepAlive = byDefault(5000, "Node's default")
  const preload = {
    hasUnusedLameduck: isInstalled,
    shutdownOncePreloaded: lameduckBudget(workload, container).shutdown,
  }
  return { kind: 'node', certain, shutdown: undefined, waits: [], keepAlive, misplaced, ...preload }
}

function lameduckBudget(workload: Workload, container: WorkloadContainer): Omit<App, 'certain' | 'misplaced'> {
  const { budget, invalid } = budgetOf(workload, container)
  function factOf(name: string, value: number | undefined, whose: string): Fact<number> {
    const variable = container.env.get(name)
    if (variable?.how === 'unknown') return variable
    if (!variable && container.moreEnv) return unknown(`${name} may be among unread variables`, container.moreEnv)
    if (value === undefined) return unknown('lameduck refuses its settings', invalid?.at)
    return variable?.value && variable.at ? stated(value, variable.at) : byDefault(value, whose)
  }
  const platform = budget?.source.endsWith(' default') ? budget.source : 'default'
  const shutdown = factOf(GRACE_PERIOD, budget?.gracePeriod, `lameduck's ${platform}`)
  return {
    kind: 'lameduck',
    shutdown,
    waits: [{ label: "lameduck's grace period", time: shutdown }],
    graceful: byDefault(true, "lameduck's default"),
    drainDelay: factOf(DRAIN_DELAY, budget?.drainDelay, "lameduck's default"),
    keepAlive: byDefault(KEEP_ALIVE_MS, "lameduck's default"),
    signals: settingOf(container, SIGNALS, ['SIGTERM', 'SIGINT'], splitList),
    readyPath: settingOf(container, READY_PATH, '/health/ready', (text) => text),
    hasProbePort: container.env.has(PROBE_PORT),
    invalid,
  }
}

function settingOf<Value>(
  container: WorkloadContainer,
  name: string,
  usual: Value,
  parse: (text: string) => Value,
): Fact<Value> {
  const variable = container.env.get(name)
  if (variable?.how === 'unknown') return variable
  return variable?.value && variable.at
    ? stated(parse(variable.value), variable.at)
    : byDefault(usual, "lameduck's default")
}

function budgetOf(workload: Workload, container: WorkloadContainer): { budget?: Budget; invalid?: App['invalid'] } {
  const env: Record<string, string | undefined> = { ...markersOf(workload) }
  for (const [name, { value }] of container.env) env[name] = value
  const placeOf = (name: string) => container.env.get(name)?.at ?? container.at
  // A malformed duration is caught here, because the library's own message would quote the value.
  const malformed = DURATIONS.find((name) => env[name] && !isDuration(env[name]))
  if (malformed) {
    const problem = `${malformed} is not a duration with a unit, so lameduck will not start. Write it as in 30s.`
    return { invalid: { at: placeOf(malformed), problem } }
  }
  // If an unread value may replace the default grace period, the drain settings must not be validated against that
  // default.
  const grace = container.env.get(GRACE_PERIOD)
  const unseen = grace ? grace.how === 'unknown' : container.moreEnv !== undefined
  try {
    return { budget: resolveBudget(unseen ? { gracePeriod: '24d' } : {}, env) }
  } catch (error) {
    const problem = messageOf(error)
    return { invalid: { at: placeOf(DURATIONS.find((name) => problem.startsWith(name)) ?? GRACE_PERIOD), problem } }
  }
}

/** Returns the variables that the platform itself would set, by which lameduck detects the platform. */
function markersOf({ platform, host }: Workload): Record<string, string> {
  // Knative sets the variables that Cloud Run does, beside those of Kubernetes.
  const own = platform === 'image' || host === 'cloud-run' ? {} : PLATFORMS[platform].markers
  const markers = Object.entries({ ...own, ...(host && PLATFORMS['cloud-run'].markers) })
  return Object.fromEntries(markers.filter(([, pattern]) => pattern === true).map(([name]) => [name, 'set']))
}

function isDuration(text: string): boolean {
  try {
    return parseDuration(text, 'it') >= 0
  } catch {
    return false
  }
}

/**
 * Finds near misses of lameduck's variables. Other names with the prefix, such as LAMEDUCK_VERSION, are the user's own.
 */
function misspelt(container: WorkloadContainer): Misplaced[] {
  return [...container.env].flatMap(([key, { at = container.at }]) => {
    const rest = /^LAME_?DUCK_(.*)/i.exec(key)?.[1]
    const belongs = rest && !VARIABLES.includes(key) && LIKELY_VARIABLES.find(([pattern]) => pattern.test(rest))?.[1]
    return belongs ? [{ key, at, belongs }] : []
  })
}
