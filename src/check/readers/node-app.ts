import { posix } from 'node:path'
import { KEEP_ALIVE } from '../../http/watch-server.js'
import { type Budget, resolveBudget } from '../../lifecycle/budget.js'
import { parseDuration } from '../../lifecycle/duration.js'
import { messageOf } from '../../lifecycle/errors.js'
import { PLATFORMS } from '../../lifecycle/platforms.js'
import { byDefault, type Fact, stated, unknown } from '../fact.js'
import type { Repository } from '../files/repository.js'
import type { App, Container, Misplaced, Workload } from '../workload.js'

export const GRACE_PERIOD = 'LAMEDUCK_GRACE_PERIOD'
const DRAIN_DELAY = 'LAMEDUCK_DRAIN_DELAY'
const DRAIN_LIMIT = 'LAMEDUCK_DRAIN_LIMIT'
const VARIABLES = [GRACE_PERIOD, DRAIN_DELAY, DRAIN_LIMIT]
const NODE_PROGRAM = /^(node(js|mon)?|np[mx]|yarn|pnpm|tsx|ts-node|next|nest|fastify|pm2(-runtime)?)\b|\.[cm]?js$/

export function runsNode(container: Container): boolean {
  return container.signalPath?.some((hop) => NODE_PROGRAM.test(hop.program)) ?? false
}

export function nodeApp(workload: Workload, container: Container, repository: Repository): App | undefined {
  const misplaced = misspelt(container)
  if (misplaced.length > 0 || VARIABLES.some((name) => container.env.has(name))) {
    return { ...lameduckBudget(workload, container), certain: true, misplaced }
  }
  const { project, signalPath } = container
  const path = project && posix.join(project.folder, 'package.json')
  if (!path || !repository.has(path)) return undefined
  const { certain } = project
  // A package.json may only build the files that another program serves.
  const runsAnother = !runsNode(container) && signalPath?.at(-1)?.kind === 'app'
  if (!runsAnother && repository.documents(path)[0]?.get('dependencies', 'lameduck').exists) {
    return { ...lameduckBudget(workload, container), certain, misplaced }
  }
  if (!runsNode(container)) return undefined
  const keepAlive = byDefault(5000, "Node's default")
  return { kind: 'node', certain, shutdown: undefined, waits: [], keepAlive, misplaced }
}

function lameduckBudget(workload: Workload, container: Container): Omit<App, 'certain' | 'misplaced'> {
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
    keepAlive: byDefault(KEEP_ALIVE, "lameduck's default"),
    invalid,
  }
}

function budgetOf(workload: Workload, container: Container): { budget?: Budget; invalid?: App['invalid'] } {
  const env: Record<string, string | undefined> = { ...markersOf(workload) }
  for (const [name, { value }] of container.env) env[name] = value
  const placeOf = (name: string) => container.env.get(name)?.at ?? container.at
  // The library's own message for this would quote the value.
  const malformed = VARIABLES.find((name) => env[name] && !isDuration(env[name]))
  if (malformed) {
    const problem = `${malformed} is not a duration with a unit, so lameduck will not start. Write it as in 30s.`
    return { invalid: { at: placeOf(malformed), problem } }
  }
  // The drain must not be held against a default that an unseen value replaces.
  const grace = container.env.get(GRACE_PERIOD)
  const unseen = grace ? grace.how === 'unknown' : container.moreEnv !== undefined
  try {
    return { budget: resolveBudget(unseen ? { gracePeriod: '24d' } : {}, env) }
  } catch (error) {
    const problem = messageOf(error)
    return { invalid: { at: placeOf(VARIABLES.find((name) => problem.startsWith(name)) ?? GRACE_PERIOD), problem } }
  }
}

/** The variables that the platform itself would set. */
function markersOf({ platform }: Workload): Record<string, string> {
  const markers = platform === 'image' ? [] : Object.entries(PLATFORMS[platform].markers)
  return Object.fromEntries(markers.filter(([, pattern]) => pattern === true).map(([name]) => [name, 'set']))
}

function isDuration(text: string): boolean {
  try {
    return parseDuration(text, 'it') >= 0
  } catch {
    return false
  }
}

/** Other names with the prefix, such as LAMEDUCK_VERSION, are the user's own. */
function misspelt(container: Container): Misplaced[] {
  return [...container.env].flatMap(([key, { at = container.at }]) => {
    const rest = /^LAME_?DUCK_(.*)/i.exec(key)?.[1]
    if (!rest || VARIABLES.includes(key) || !/GRA[CS]|PERIOD|DRAIN|DELAY|SHUTDOWN|TIMEOUT/i.test(rest)) return []
    const drain = /LIM|MAX|TIMEOUT/i.test(rest) ? DRAIN_LIMIT : DRAIN_DELAY
    return [{ key, at, belongs: /DRAIN|DELAY/i.test(rest) ? drain : GRACE_PERIOD }]
  })
}
