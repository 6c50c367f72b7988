import { setTimeout as sleep } from 'node:timers/promises'
import { formatDuration } from '../../lifecycle/duration.js'
import { passes } from '../outcomes.js'
import type { Plan } from '../plan.js'
import { LOOPBACK } from './ports.js'
import { discoverProbes, isPortOpen, type ProbePaths, probe } from './probes.js'

const INTERVAL = 25
/** How long an open port may give an answer that waiting is unlikely to change. Routes can be mounted late. */
const PATIENCE = 5000

type StartUp = { paths: ProbePaths } | { problem: string }

/** Waits until a replica is ready. `known` are the paths that an earlier replica showed. */
export async function awaitReady(
  plan: Plan,
  port: number,
  known: ProbePaths | undefined,
  signal: AbortSignal,
): Promise<StartUp> {
  const deadline = performance.now() + plan.startTimeout
  const late = (problem: string) => ({
    problem: `was not ready after ${formatDuration(plan.startTimeout)}: ${problem}`,
  })
  const again = async () => {
    await sleep(INTERVAL, undefined, { signal })
    return performance.now() < deadline
  }

  while (!(await isPortOpen(port))) {
    if (await again()) continue
    return late(
      `nothing listens on ${LOOPBACK}:${port}. Make it listen on the port in PORT, or put {port} in its arguments.`,
    )
  }
  const opened = performance.now()
  const patient = () => performance.now() - opened < PATIENCE

  let paths = known
  while (!paths) {
    const discovery = await discoverProbes(plan, port)
    // A 503 on every path may be a gate that is still shut, with a probe behind it.
    if (discovery && !(discovery.refusesEverything && patient())) paths = discovery.paths
    else if (!(await again()) || !(discovery || patient())) {
      const protocol = plan.http2 ? 'HTTP/2 with prior knowledge' : 'HTTP/1.1 (or add --http2)'
      return {
        problem: `has port ${port} open but gives no HTTP response. Make it serve ${protocol} there, without TLS.`,
      }
    }
  }

  for (const [flag, path] of Object.entries({ ready: paths.ready, live: known ? null : paths.live })) {
    while (path !== null) {
      const answer = await probe(plan, port, path)
      if (passes(answer)) break
      const gives = `${path} ${answer.status ? `answers ${answer.status}` : 'gives no answer'}`
      if (answer.status >= 400 && answer.status < 500 && !patient()) {
        return { problem: `has no probe there: ${gives}. Correct --${flag}, or leave it out to try the usual paths.` }
      }
      if (await again()) continue
      const starting = answer.body?.includes('"starting"')
      return late(
        `${gives}. ${starting ? 'Call "await life.start()" when start-up is done.' : 'See what its start-up is waiting for.'}`,
      )
    }
  }
  return { paths }
}
