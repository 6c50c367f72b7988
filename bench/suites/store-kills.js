import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { build } from 'esbuild'
import { connect } from '../../test/store/connect.js'
import { startPostgres } from '../../test/support/servers/postgres.js'
import { killRepeatedly, LONGEST_DELAY, STEPS } from '../store/kills.js'
import { exactly } from '../support/table.js'

export const packages = ['pg', 'libsql']

const pathOf = (relative) => fileURLToPath(new URL(relative, import.meta.url))
const LABELS = { order: 'idempotent requests', event: 'events through once', step: 'job steps' }

export async function run({ quick }) {
  const kills = quick ? 20 : 1000
  const folder = mkdtempSync(join(tmpdir(), 'lameduck-kills-'))
  const server = await startPostgres({ settings: { fsync: 'on' } })
  try {
    const script = await bundleVictim()
    const outcomes = await Promise.allSettled([
      measure('SQLite', 'libsql', join(folder, 'shop.db'), script, kills),
      measure('PostgreSQL', 'pg', server.url, script, kills),
    ])
    const failure = outcomes.find(({ status }) => status === 'rejected')
    if (failure) throw failure.reason
    const tables = outcomes.map(({ value }) => value)
    tables.at(-1).notes = [METHOD]
    return tables
  } finally {
    await server.stop()
    rmSync(folder, { recursive: true, force: true })
  }
}

const METHOD =
  `Each request writes an order, publishes an event and enqueues a job of ${STEPS} checkpointed steps. One process ` +
  `works at a time, and is killed up to ${LONGEST_DELAY} ms after it has committed new work of all three kinds. The ` +
  "benchmark then ends that process's leases, instead of waiting 10 s for them. Repeats are replayed requests, " +
  'redelivered events, and jobs resumed from a checkpoint. No constraint keeps a duplicate out of the table of effects.'

/** Loading a hundred modules would be most of each victim's life. From here the bundle can find libsql's binary. */
async function bundleVictim() {
  const outfile = pathOf('../../node_modules/.cache/lameduck/store-victim.cjs')
  const entryPoints = [pathOf('../workers/store-victim.js')]
  await build({ entryPoints, outfile, bundle: true, platform: 'node', external: ['pg-native'], logLevel: 'error' })
  return outfile
}

async function measure(name, driver, location, script, kills) {
  const { query, close } = await connect(driver, location)
  const began = performance.now()
  const tallies = await killRepeatedly({ name, location, query }, script, kills).finally(close)
  const rows = Object.entries(tallies).map(([kind, { lost, duplicated, expected, underFire, repeats }]) => ({
    label: LABELS[kind],
    value: lost + duplicated,
    target: exactly(0),
    details: { lost, duplicated, 'in all': expected, 'reported by killed processes': underFire, repeats },
  }))
  const seconds = Math.round((performance.now() - began) / 1000)
  return { title: `${kills} SIGKILLs on ${name}, in ${seconds} s`, unit: 'wrong', rows }
}
