import { once } from 'node:events'
import { connect } from 'node:net'
import { checkHealth, discoverHealth, isHealthProbe, mayHaveHealthService, WHOLE_SERVER } from '../load/grpc-health.js'
import { PROTOCOLS } from '../load/protocols.js'
import type { Answer } from '../load/upstream.js'
import type { DrillPlan } from '../plan.js'
import { imageOf } from '../target.js'
import { LOOPBACK, originOf } from './ports.js'

const PROBE_TIMEOUT_MS = 1000
/** Discovery has a longer timeout, since a path that is no probe may reach a slow handler. */
const DISCOVERY_TIMEOUT_MS = 3000
const NO_SUCH_PATH = '/lameduck-drill-no-such-path'

/** The paths are in order of preference. `/healthz` counts as readiness only if there is no better readiness path. */
const READY_PATHS = [
  '/health/ready',
  '/readyz',
  '/actuator/health/readiness',
  '/ready',
  '/actuator/health',
  '/healthz',
  '/health',
]
const LIVE_PATHS = ['/health/live', '/livez', '/actuator/health/liveness', '/live', '/healthz']

export interface ProbePaths {
  ready: string | null
  live: string | null
}

/** Sends one GET or gRPC health check on a new connection, as the platform's health checker does. */
export async function probe(plan: DrillPlan, port: number, path: string, timeout = PROBE_TIMEOUT_MS): Promise<Answer> {
  const answer = await (isHealthProbe(path)
    ? checkHealth(originOf(port), path, timeout)
    : get(plan, port, path, timeout))
  // An engine's port forwarder accepts a connection, and drops it if the container refuses.
  return answer.ending === 'reset' && imageOf(plan.target) ? { ...answer, ending: 'refused' } : answer
}

async function get(plan: DrillPlan, port: number, path: string, timeout: number): Promise<Answer> {
  const upstream = PROTOCOLS[PROTOCOLS[plan.protocol].pathProbes].openUpstream(originOf(port), 'new')
  const headers = { 'user-agent': plan.platform === 'ecs' ? 'ELB-HealthChecker/2.0' : 'kube-probe/1.33' }
  const answer = await upstream.send({ method: 'GET', path, headers, body: undefined, timeout, sample: true })
  await upstream.destroy()
  return answer ?? { ending: 'refused', status: 0, reused: false }
}

export async function isListening(plan: DrillPlan, port: number): Promise<boolean> {
  // Behind a port forwarder, only a request shows whether anything listens. A server may drop a request in another
  // protocol, so both gRPC and HTTP are tried.
  const responds = async (path: string) => (await probe(plan, port, path, DISCOVERY_TIMEOUT_MS)).ending !== 'refused'
  if (imageOf(plan.target))
    return (mayHaveHealthService(plan) && (await responds(WHOLE_SERVER))) || responds(NO_SUCH_PATH)
  const socket = connect(port, LOOPBACK)
  const open = await once(socket, 'connect').then(
    () => true,
    () => false,
  )
  socket.destroy()
  return open
}

type Discovery = { paths: ProbePaths; refusesEverything: boolean } | undefined

/** Finds the probe paths that the plan does not name. Resolves to undefined if the service gives no HTTP response. */
export async function discoverProbes(plan: DrillPlan, port: number): Promise<Discovery> {
  const health = mayHaveHealthService(plan)
    ? await discoverHealth(originOf(port), plan, DISCOVERY_TIMEOUT_MS)
    : undefined
  // A gRPC service's second port may serve HTTP instead.
  if (health || (plan.protocol === 'grpc' && !plan.probePort)) return health
  const ask = async (path: string) => {
    const answer = await probe(plan, port, path, DISCOVERY_TIMEOUT_MS)
    return { ...answer, path, body: answer.body?.replaceAll(path, '') }
  }
  const candidates = new Set([...(plan.ready ? [] : READY_PATHS), ...(plan.live ? [] : LIVE_PATHS)])
  // An unknown path is requested first and last, so that a change in the service meanwhile is not taken for a probe.
  const [unknown, ...answers] = await Promise.all([NO_SUCH_PATH, ...candidates].map(ask))
  if (!unknown || [unknown, ...answers].every(({ ending }) => ending !== 'answered' && ending !== 'timeout'))
    return undefined
  const unknownAgain = unknown.ending === 'answered' ? await ask(`${NO_SUCH_PATH}-either`) : unknown

  // Many services answer every path alike. A probe is a path that they answer differently.
  const bodyIsFixed = unknown.body === unknownAgain.body
  const isProbe = (answer: Answer) => {
    if (answer.ending !== 'answered' || !(answer.status < 300 || (answer.status >= 500 && answer.status !== 501)))
      return false
    return [unknown, unknownAgain].every((other) => {
      return (
        answer.status !== other.status ||
        answer.contentType !== other.contentType ||
        (bodyIsFixed && answer.body !== other.body)
      )
    })
  }
  const found = new Set(answers.filter(isProbe).map(({ path }) => path))
  const ready = plan.ready ?? READY_PATHS.find((path) => found.has(path) && path !== plan.live) ?? null
  const live = plan.live ?? LIVE_PATHS.find((path) => found.has(path) && path !== ready) ?? null
  return { paths: { ready, live }, refusesEverything: ready === null && unknown.status === 503 }
}
