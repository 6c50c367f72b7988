import { closeConnections, openConnections, sendRequests } from './load.js'
import { interleave } from './schedule.js'
import { withServers } from './server.js'
import { formatSpan, median, medianInterval } from './statistics.js'

const CONNECTIONS = 32
/** Requests in one turn: few enough that whatever disturbs the machine lasts over every server's turn. */
const TURN = 500

/** No generation starts after `duration`. Each one narrows the interval, so a faster machine is more precise. */
export const FULL_PLAN = { duration: 165_000, warmUp: 8000, requests: 20_000 }
export const QUICK_PLAN = { duration: 3000, warmUp: 1000, requests: 2000 }

/**
 * A table of each contender's server CPU per request, as a ratio to `baseline`. A contender may carry a `target`.
 *
 * Two processes of one script differ for life, by how they were compiled and laid out in memory. So the unit of
 * measurement is a generation of fresh processes, and a second copy of the baseline shows the noise that remains.
 */
export async function compareCpuPerRequest({ title, baseline, contenders, plan }) {
  const subjects = [baseline, { ...baseline, name: `${baseline.name} again (noise floor)` }, ...contenders]
  const generations = []
  const deadline = performance.now() + plan.duration
  while (performance.now() < deadline) {
    generations.push(await withServers(subjects, { KEEP_ALIVE_MS: '120000' }, (servers) => measure(servers, plan)))
  }

  const rows = subjects.map(({ name, target }, index) => {
    const ratios = generations.map((costs) => costs[index] / costs[0])
    const details = {
      '95% interval': index === 0 ? '' : formatSpan(medianInterval(ratios), 3),
      'µs a request': median(generations.map((costs) => costs[index])).toFixed(1),
    }
    return { label: name, value: median(ratios), target, details }
  })
  const method =
    `Median of ${generations.length} generations of fresh processes. Each serves ${plan.requests} requests after ` +
    `${plan.warmUp} of warm-up, on ${CONNECTIONS} keep-alive connections, in shuffled turns of ${TURN}.`
  return { title, unit: 'ratio', digits: 3, rows, notes: [method] }
}

/** CPU is read around all the turns, so that collections and background threads between them count too. */
async function measure(servers, { warmUp, requests }) {
  const pools = await Promise.all(servers.map(({ port }) => openConnections(port, CONNECTIONS)))
  const takeTurns = (count) => interleave(pools, count / TURN, (pool) => sendRequests(pool, TURN))
  const readCpu = () => Promise.all(servers.map((server) => server.cpu()))

  await takeTurns(warmUp)
  const before = await readCpu()
  await takeTurns(requests)
  const after = await readCpu()
  closeConnections(pools.flat())
  return after.map((used, index) => (used - before[index]) / requests)
}
