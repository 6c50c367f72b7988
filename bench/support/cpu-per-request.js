import { closeConnections, openConnections, sendRequests } from './load.js'
import { interleave } from './schedule.js'
import { withServers } from './server.js'
import { formatSpan, median, medianInterval, sum } from './statistics.js'

const CONNECTIONS = 32
/** Requests in one turn: few enough that whatever disturbs the machine lasts over every server's turn. */
const TURN = 250
/** Requests between two readings of the CPU: far more than a turn, so that young collections stay in the figure. */
const BLOCK = 2000

/** `duration` is spent on generations. Each one narrows the interval, so a faster machine is more precise. */
export const FULL_PLAN = { duration: 75_000, warmUp: 12_000, requests: 6000 }
export const QUICK_PLAN = { duration: 3000, warmUp: 500, requests: BLOCK }

/**
 * Two processes of one script differ for life, by how they were compiled and laid out in memory. So the unit of
 * measurement is a generation of fresh processes. The servers of a group run side by side, and the groups take turns.
 * Resolves to microseconds a request, by group, generation, server and block.
 */
export async function measureGenerations(groups, plan) {
  const results = groups.map(() => [])
  const began = performance.now()
  const anotherFits = (rounds) => ((performance.now() - began) / rounds) * (rounds + 1) < plan.duration
  do {
    for (const [index, subjects] of groups.entries()) {
      results[index].push(await withServers(subjects, { KEEP_ALIVE_MS: '120000' }, (servers) => measure(servers, plan)))
    }
  } while (anotherFits(results[0].length))
  return results
}

/**
 * A row's figures for the cost of one server over that of another. The median over blocks leaves out a late optimising
 * compile, which a long-lived process pays once. It would hide a rare full collection too, so the totals are also given.
 */
export function costRatio(generations, over, under) {
  const ratios = generations.map((costs) => median(costs[over].map((cost, block) => cost / costs[under][block])))
  const details = {
    '95% interval': over === under ? '' : formatSpan(medianInterval(ratios), 3),
    'by total CPU': median(generations.map((costs) => sum(costs[over]) / sum(costs[under]))).toFixed(3),
    'µs a request': median(generations.flatMap((costs) => costs[over])).toFixed(1),
  }
  return { value: median(ratios), details }
}

export function describeMethod({ length }, { warmUp, requests }) {
  return (
    `Median of ${length} generations of fresh processes. Each serves ${requests} requests after ${warmUp} of ` +
    `warm-up, on ${CONNECTIONS} keep-alive connections, in shuffled turns of ${TURN}. A generation's ratio is the ` +
    `median over blocks of ${BLOCK} requests.${length < 6 ? ' With fewer than 6, the interval is only their range.' : ''}`
  )
}

/** CPU is read around a block's turns, so that collections and background threads between them count too. */
async function measure(servers, { warmUp, requests }) {
  const pools = await Promise.all(servers.map(({ port }) => openConnections(port, CONNECTIONS)))
  const takeTurns = (count) => interleave(pools, count / TURN, (pool) => sendRequests(pool, TURN))
  const readCpu = () => Promise.all(servers.map((server) => server.cpu()))

  await takeTurns(warmUp)
  const readings = [await readCpu()]
  for (let sent = 0; sent < requests; sent += BLOCK) {
    await takeTurns(BLOCK)
    readings.push(await readCpu())
  }
  closeConnections(pools.flat())
  return servers.map((_, index) =>
    readings.slice(1).map((used, block) => (used[index] - readings[block][index]) / BLOCK),
  )
}
