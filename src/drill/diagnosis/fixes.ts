import { formatDuration } from '../../common/duration.js'
import { GRACE_SETTING } from '../../programs/grace-setting.js'
import type { Setup } from '../result.js'
import type { FindingEntry } from './catalog/entry.js'
import { FINDINGS, type FindingId } from './catalog/index.js'
import type { Runtime } from './runtime.js'

const PRELOAD = 'Start it with "node --import lameduck/register", which needs no change to the code.'

const GRPC_COMPONENT = 'Leave the stop to grpcServer() from lameduck/grpc.'

interface FixContext {
  readonly runtime: Runtime
  readonly setup: Setup
  /** The service itself got the signal, and ignored it. */
  readonly ignored: boolean
  /** The service runs under lameduck/register already. */
  readonly preloaded: boolean
}

/** The catalog's advice is written for SIGTERM, which stands for whichever signal was sent. */
export function fixFor(id: FindingId, context: FixContext): string {
  return adviceFor(id, context).replaceAll('SIGTERM', context.setup.stopSignal)
}

function adviceFor(id: FindingId, { runtime, setup, ignored, preloaded }: FixContext): string {
  // The preload does nothing in a process that never listens on a port, and a worker may be such a process.
  const offersPreload = runtime === 'node' && !preloaded && setup.target.kind !== 'worker'
  const isGrpc = setup.protocol === 'grpc'
  const preloadFirst = (fix: string) =>
    offersPreload ? `${isGrpc ? GRPC_COMPONENT : PRELOAD} Or mend it yourself. ${fix}` : fix

  if (id === 'signal-not-delivered' && ignored) {
    const why = 'As PID 1, a process with no handler of its own ignores the signal.'
    if (preloaded) return `If LAMEDUCK_SIGNALS is set, list SIGTERM in it. ${why}`
    const handler = runtime === 'node' ? "process.on('SIGTERM')" : 'a SIGTERM handler'
    return preloadFirst(`Stop the service and exit in ${handler}. ${why}`)
  }
  const { advice, despitePreload }: FindingEntry = FINDINGS[id]
  const own = (preloaded && despitePreload) || (isGrpc && advice.grpc) || (advice[runtime] ?? advice.generic)
  return [despitePreload ? preloadFirst(own) : own, platformAdvice(id, setup)].filter(Boolean).join(' ')
}

function platformAdvice(id: FindingId, { mode, platform, lag, signalFirst, removeOn }: Setup): string | undefined {
  if (mode === 'live') {
    return id === 'errors-while-stopping'
      ? 'A 502, 503 or 504 may come from the proxy, if a replica stopped before it was removed.'
      : undefined
  }
  if (id === 'grace-exceeded') return `If the work needs longer, raise ${GRACE_SETTING[platform]}.`
  if (id !== 'no-drain-delay') return undefined
  const wait = `longer than the router's lag (${formatDuration(lag)} here)`
  if (removeOn === 'readiness') return `Fail readiness first, then wait for the probes to notice, and ${wait}.`
  if (platform === 'kubernetes') return `A preStop sleep ${wait} gives that wait; rehearse it with --pre-stop.`
  if (platform === 'ecs' && signalFirst)
    return `When ECS signals first, the service or its entrypoint must wait ${wait}.`
  return `The service or its entrypoint must wait ${wait}.`
}
