import { setTimeout as sleep } from 'node:timers/promises'
import { formatDuration } from '../../common/duration.js'
import { PROTOCOLS } from '../load/protocols.js'
import { passes } from '../outcomes.js'
import type { DrillPlan } from '../plan.js'
import { imageOf } from '../target.js'
import { LOOPBACK, probePortOf } from './ports.js'
import { discoverProbes, isListening, type ProbePaths, probe } from './probes.js'

const POLL_MS = 25
/** How long an open port may give an answer that is unlikely to change, such as 404. Routes can be mounted late. */
const SLOW_START_MS = 5000

type ReadinessResult = { paths: ProbePaths } | { problem: string }

/**
 * Waits until a replica is ready. `known` holds the probe paths of an earlier replica. If the wait is long, `onSlow` is
 * called once with the reason, well before the timeout.
 */
export async function awaitReady(
  plan: DrillPlan,
  mainPort: number,
  known: ProbePaths | undefined,
  signal: AbortSignal,
  onSlow: (problem: string) => void,
): Promise<ReadinessResult> {
  const began = performance.now()
  let reportedSlow = known !== undefined
  const notReady = (after: number, problem: string) => `was not ready after ${formatDuration(after)}: ${problem}`
  const waitToRetry = async (problem?: string) => {
    await sleep(POLL_MS, undefined, { signal })
    const waited = performance.now() - began
    if (problem && !reportedSlow && waited > SLOW_START_MS) {
      reportedSlow = true
      onSlow(notReady(SLOW_START_MS, problem))
    }
    return waited < plan.startTimeout
  }

  const port = probePortOf(plan.probePort, mainPort)
  for (const each of new Set([mainPort, port])) {
    while (!(await isListening(plan, each))) {
      const problem = describeClosedPort(plan, each, each === mainPort)
      if (!(await waitToRetry(problem))) return { problem: notReady(plan.startTimeout, problem) }
    }
  }
  const opened = performance.now()
  const mayStillChange = () => performance.now() - opened < SLOW_START_MS

  let paths = known
  while (!paths) {
    const discovery = await discoverProbes(plan, port)
    // A service that answers 503 on every path may still be starting, and show its probe later.
    if (discovery && !(discovery.refusesEverything && mayStillChange())) paths = discovery.paths
    else if (!(await waitToRetry()) || !(discovery || mayStillChange())) {
      const protocol = PROTOCOLS[plan.protocol].requirement
      return {
        problem: `has port ${port} open but gives no ${plan.protocol === 'grpc' ? 'gRPC' : 'HTTP'} response. Make it serve ${protocol} there, without TLS.`,
      }
    }
  }

  for (const [flag, path] of Object.entries({ ready: paths.ready, live: known ? null : paths.live })) {
    while (path !== null) {
      const answer = await probe(plan, port, path)
      if (passes(answer)) break
      const gives = `${path} ${answer.status ? `answers ${answer.statusName ?? answer.status}` : 'gives no answer'}`
      if (answer.status >= 400 && answer.status < 500 && !mayStillChange()) {
        return {
          problem: `has no probe there: ${gives}. Correct --${flag} or the manifest's probe, or leave it out to try the usual paths.`,
        }
      }
      const starting = answer.body?.includes('"starting"')
      const problem = `${gives}. ${starting ? 'Call "await life.start()" when start-up is done.' : 'See what its start-up is waiting for.'}`
      if (!(await waitToRetry(problem))) return { problem: notReady(plan.startTimeout, problem) }
    }
  }
  return { paths }
}

function describeClosedPort({ target }: DrillPlan, port: number, isMain: boolean): string {
  const image = imageOf(target)
  if (image) {
    const [which, flag] = isMain ? [`port ${image.port}`, '--port'] : ['probe port', '--probe-port']
    return `nothing answers on the container's ${which}. Make it listen on 0.0.0.0, not on localhost, without TLS, and check ${flag}.`
  }
  const fix = isMain ? 'Make it listen on the port in PORT, or put {port} in its arguments.' : 'Check --probe-port.'
  return `nothing listens on ${LOOPBACK}:${port}. ${fix}`
}
