import { execFile } from 'node:child_process'
import { mkdtemp, readFile, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { closeConnections, openConnections, sendRequests } from './load.js'
import { mapConcurrently } from './schedule.js'
import { withServer } from './server.js'
import { median, range } from './statistics.js'

const runProgram = promisify(execFile)

/** Other load affects only work that runs by the clock, so two servers are counted at once. */
const SERVERS_AT_ONCE = 2
/**
 * Several connections keep the server busy. With one, the server would wait for the scheduler between requests, and
 * work that runs by the clock would weigh more on a loaded machine.
 */
const CONNECTIONS = 32
/** Node and a framework take many times longer to load under valgrind. */
const START_TIMEOUT_MS = 300_000

/** After a warm-up of only 20,000 requests, V8 has yet to optimise the smallest functions, and is still compiling. */
export const COUNT_PLAN = { warmUp: 80_000, blocks: 9, blockSize: 400 }
export const QUICK_COUNT_PLAN = { warmUp: 100, blocks: 1, blockSize: 100 }

/** Resolves to the instructions that each contender executes for a request: one list each, with a figure per block. */
export async function countInstructions(contenders, plan) {
  await runProgram('callgrind_control', ['--version']).catch((cause) => {
    if (cause.code !== 'ENOENT') return
    throw new Error('This suite counts instructions with valgrind, which is not on the PATH. Try: apt install valgrind')
  })
  return mapConcurrently(contenders, SERVERS_AT_ONCE, (contender) => countOne(contender, plan))
}

/** A row's figures for one count over another. The median leaves out the blocks in which V8 compiled a function. */
export function countRatio(blocks, baselineBlocks) {
  const [lowest] = range(blocks)
  const details = { 'instructions a request': Math.round(median(blocks)), 'lowest block': Math.round(lowest) }
  return { value: median(blocks) / median(baselineBlocks), details }
}

export function describeCount({ warmUp, blocks, blockSize }) {
  return (
    `Counted by callgrind in user space, with V8 on one thread. Median of ${blocks} blocks of ${blockSize} requests ` +
    `on ${CONNECTIONS} keep-alive connections, after ${warmUp} of warm-up.`
  )
}

async function countOne(contender, { warmUp, blocks, blockSize }) {
  const folder = await mkdtemp(join(tmpdir(), 'lameduck-callgrind-'))
  const profile = join(folder, 'profile')
  const launcher = [
    'valgrind',
    '--quiet',
    '--tool=callgrind',
    '--instr-atstart=no',
    // `server.cpu()` makes the server call this function, so each reading ends one numbered part of the profile.
    '--dump-before=uv_getrusage',
    `--callgrind-out-file=${profile}`,
    process.execPath,
    '--single-threaded',
  ]
  try {
    const counted = { ...contender, launcher, startTimeoutMs: START_TIMEOUT_MS }
    await withServer(counted, { KEEP_ALIVE_MS: '120000' }, async (server) => {
      const connections = await openConnections(server.port, CONNECTIONS)
      await sendRequests(connections, warmUp)
      await runProgram('callgrind_control', ['--instr=on', String(server.pid)])
      await server.cpu()
      for (let block = 0; block < blocks; block++) {
        await sendRequests(connections, blockSize)
        await server.cpu()
      }
      closeConnections(connections)
    })
    // Part 1 holds what ran before the first block.
    const parts = Array.from({ length: blocks }, (_, block) => readFile(`${profile}.${block + 2}`, 'utf8'))
    return (await Promise.all(parts)).map((text) => Number(/^totals: (\d+)/m.exec(text)[1]) / blockSize)
  } finally {
    await rm(folder, { recursive: true, force: true })
  }
}
