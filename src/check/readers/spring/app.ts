// Reads how a Spring Boot app will stop. projects.ts and build.ts find its source and version, layers.ts stacks its
// property sources in Spring's order, and settings.ts looks a key up in that stack.

import { byDefault, type Fact, stated, unknown } from '../../fact.js'
import { INVISIBLE_SPACE } from '../../files/invisible-space.js'
import type { App, Misplaced } from '../../workload.js'
import { parseSpringDuration } from '../durations.js'
import type { SpringProject } from './projects.js'
import type { Settings } from './settings.js'

const SHUTDOWN_KEY = 'server.shutdown'
const PHASE_TIMEOUT_KEY = 'spring.lifecycle.timeout-per-shutdown-phase'
const KEEP_ALIVE_KEY = 'server.tomcat.keep-alive-timeout'
/**
 * Each pattern is a near miss of the key beside it. Separators are removed before matching, so that variables are found
 * too.
 */
const MISPLACED: [RegExp, string][] = [
  [
    /^(spring|server|management|springserver|serverspring|springapplication)?(lifecycle)?timeoutpershutdown(phase)?$/,
    PHASE_TIMEOUT_KEY,
  ],
  [/^(spring)?servershutdown(graceperiod|timeout)$|^springlifecycle(shutdown)?timeout$/, PHASE_TIMEOUT_KEY],
  [/^(spring(server|lifecycle|application)?|server(tomcat|servlet)|managementserver)shutdown$/, SHUTDOWN_KEY],
  [/^(spring(server)?tomcat|server)keepalivetimeout$/, KEEP_ALIVE_KEY],
]

const DEFAULT_TIMEOUT = byDefault(30_000, 'Spring Boot default')

/**
 * The SQS listener containers stop first, in a call that blocks, so the timeout for a phase does not cut their waits
 * short.
 */
const SQS_WAITS = ['SQS listeners', 'SQS acknowledgements'].map((label) => ({
  label,
  time: byDefault(20_000, 'Spring Cloud AWS default'),
}))

export function springApp(settings: Settings, project: SpringProject | undefined, certain: boolean): App {
  let invalid: App['invalid']

  function duration(key: string): Fact<number> | undefined {
    const text = settings.get(key)
    if (text?.how !== 'stated') return text && unknown(text.why, text.at)
    const { value, at } = text
    const time = parseSpringDuration(value)
    if (time === undefined) {
      const remedy = INVISIBLE_SPACE.test(value)
        ? 'Remove its no-break or invisible space'
        : 'Write one number and one unit, as in 90s'
      invalid ??= { at, problem: `${key} is not a duration that Spring reads. ${remedy}.` }
      return unknown('not a duration', at)
    }
    if (/^[1-9]\d{0,2}$/.test(value)) {
      invalid ??= {
        at,
        problem: `${key} has no unit, so Spring reads it as ${time} milliseconds. Write ${time}s for seconds.`,
      }
    }
    return stated(time, at)
  }

  const version = project?.build.bootVersion
  // Before 2.3, Spring Boot reads neither the shutdown mode nor the timeout for a phase.
  const isTooOld = version !== undefined && (version.major < 2 || (version.major === 2 && version.minor < 3))

  function isGraceful(): Fact<boolean> {
    if (isTooOld) return byDefault(false, `Spring Boot ${version.major}.${version.minor} has none`)
    const mode = settings.get(SHUTDOWN_KEY)
    if (!mode) return gracefulByDefault(project)
    if (mode.how !== 'stated') return unknown(mode.why, mode.at)
    // Spring matches a constant by its letters and digits, so quotes in a properties file do no harm.
    const name = mode.value.toLowerCase().replace(/[^\p{L}\p{N}]/gu, '')
    if (name === 'graceful' || name === 'immediate') return stated(name === 'graceful', mode.at)
    invalid ??= { at: mode.at, problem: `${SHUTDOWN_KEY} is neither graceful nor immediate. Write graceful.` }
    return unknown('not a shutdown mode', mode.at)
  }

  const hasServer = settings.get('spring.main.web-application-type')?.value?.toLowerCase() !== 'none'
  const graceful = hasServer ? isGraceful() : undefined
  const timeout = isTooOld ? undefined : duration(PHASE_TIMEOUT_KEY)
  const shutdown = timeout ?? (graceful?.value ? DEFAULT_TIMEOUT : undefined)
  // Executors wait as they are destroyed, which is after every phase.
  const executors = ['execution', 'scheduling'].flatMap((pool) => {
    const key = `spring.task.${pool}.shutdown.await-termination`
    const time = settings.get(key)?.value?.toLowerCase() === 'true' && duration(`${key}-period`)
    return time ? [{ label: `Spring's task ${pool}`, time }] : []
  })
  const keepAlive = duration(KEEP_ALIVE_KEY) ?? duration('server.tomcat.connection-timeout')
  return {
    kind: 'spring',
    certain,
    shutdown,
    waits: [
      ...(project?.listensToSqs ? SQS_WAITS : []),
      ...(shutdown ? [{ label: "Spring's shutdown phase", time: shutdown }] : []),
      ...executors,
    ],
    graceful,
    drainDelay: byDefault(0, 'Spring Boot stops accepting at once'),
    keepAlive:
      keepAlive?.how === 'stated' && keepAlive.value < 0 ? stated(Number.POSITIVE_INFINITY, keepAlive.at) : keepAlive,
    misplaced: misplacedIn(settings),
    shutdownOnceGraceful: shutdown ? undefined : DEFAULT_TIMEOUT,
    needsUpgradeTo: isTooOld ? 'Spring Boot 2.3' : undefined,
    invalid,
  }
}

function gracefulByDefault(project: SpringProject | undefined): Fact<boolean> {
  const version = project?.build.bootVersion
  if (!version) return unknown("the default depends on Spring Boot's version, which was not found")
  const { major, minor } = version
  return byDefault(major > 3 || (major === 3 && minor >= 4), `Spring Boot ${major}.${minor} default`)
}

/** Call this after every lookup, because a key that a placeholder has read is in use and so is not misplaced. */
function misplacedIn({ layers, used }: Settings): Misplaced[] {
  const properties = layers.flatMap((layer) => [...layer.properties.values()]).filter((each) => !used.has(each))
  const found = properties.flatMap(({ key, text: { at } }) => {
    const letters = key.toLowerCase().replace(/[-_.]/g, '')
    // The correct key also counts as unused where a later source overrides it, and must not be reported.
    if (!at || letters === PHASE_TIMEOUT_KEY.replace(/[-.]/g, '')) return []
    const belongs = MISPLACED.find(([pattern]) => pattern.test(letters))?.[1]
    return belongs ? [{ key, at, belongs }] : []
  })
  // A ConfigMap may be both mounted and fetched.
  return [...new Map(found.map((each) => [`${each.at.file}:${each.at.line} ${each.key}`, each])).values()]
}
