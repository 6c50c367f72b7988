import { execFileSync, spawnSync } from 'node:child_process'
import { copyFileSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import pg from 'pg'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { deferred } from '../../src/common/wait.js'
import { ROOT, runSource } from '../support/service.js'
import { DATABASES } from './drivers.js'
import { until } from './jobs-support.js'
import { byKey, expireLead } from './outbox.js'

/** The last release whose schema is version 1. */
const PREVIOUS = 'f7d67ce'
const hasHistory = spawnSync('git', ['cat-file', '-e', `${PREVIOUS}^{commit}`], { cwd: ROOT }).status === 0
const fixture = (name) => join(ROOT, 'test/store/fixtures', name)

/** It works through the fixture's jobs and messages, and takes orders from stdin. */
const SERVICE = `
  const life = (await import('lameduck')).createLifecycle({ drainDelay: 0 })
  const { store, run } = await (await import('./test/store/connect.js')).connect()
  const inTurn = (first, second) => (first?.then ? first.then(second) : second())
  life.add(store.relay(({ key, payload }) => console.log('sent', key ?? '-', payload)))
  life.add(store.worker('export', ({ input, cursor }) => [input, cursor ?? 0]))
  life.add(store.worker('ship', async (job) => {
    for (let step = job.cursor ?? 0; step < 3; step++) {
      await job.checkpoint(step + 1, (tx) => run(tx, 'insert into steps values (' + job.input + ', ' + step + ')'))
    }
  }, { concurrency: 2 }))
  await life.start()
  for await (const line of (await import('node:readline')).createInterface(process.stdin)) {
    const n = Number(line)
    const { replayed } = await store.idempotent({ scope: 'shop', key: line, request: { n } }, (tx) =>
      inTurn(store.publish(tx, { topic: 'orders', key: 'z', payload: n }), () => store.enqueue(tx, 'ship', n)))
    console.log('order', n, replayed ? 'replayed' : 'placed')
  }`

let previous
beforeAll(() => {
  if (!hasHistory) return
  previous = mkdtempSync(join(tmpdir(), 'lameduck-previous-'))
  const archive = execFileSync('git', ['archive', PREVIOUS, 'src', 'package.json', 'tsconfig.json'], {
    cwd: ROOT,
    maxBuffer: 2 ** 26,
  })
  execFileSync('tar', ['-x'], { cwd: previous, input: archive })
  symlinkSync(join(ROOT, 'node_modules'), join(previous, 'node_modules'))
  // Its types were checked against the libraries of its day.
  execFileSync(join(ROOT, 'node_modules/.bin/tsc'), ['--noCheck', '--declaration', 'false'], { cwd: previous })
  mkdirSync(join(previous, 'test/store'), { recursive: true })
  copyFileSync(join(ROOT, 'test/store/connect.js'), join(previous, 'test/store/connect.js'))
})
afterAll(() => previous && rmSync(previous, { recursive: true, force: true }))

describe.each(DATABASES)('$name', (driver) => {
  async function versionOne(t) {
    const database = await driver.newDatabase(t)
    if (driver.database === 'sqlite') copyFileSync(fixture('version-1.sqlite'), database.location)
    else {
      const client = new pg.Client(database.location)
      await client.connect()
      await client.query(readFileSync(fixture('version-1.sql'), 'utf8')).finally(() => client.end())
    }
    return database
  }

  /** Ours holds the stock's row when the previous release claims the same key, and then waits for that row. */
  test.for(
    driver.database === 'sqlite'
      ? []
      : [
          ['waits for our rows', 'update stock set sold = sold + 1', () => 'new'],
          ['commits first', 'insert into stock values (1)', () => 'new'],
          ['makes our callback fail', 'insert into stock values (1)', () => Promise.reject(new Error('Sold out.'))],
        ],
  )('a duplicate on the previous release that %s is replayed', async ([, write, finish], t) => {
    if (!hasHistory) t.skip(`this clone lacks commit ${PREVIOUS}: run git fetch --unshallow`)
    const { env, open } = await driver.newDatabase(t)
    const { store, run, query } = await open()
    await query('create table stock as select 0 as sold')
    const source = `const { store, run } = await (await import('./test/store/connect.js')).connect()
      const sell = (tx) => run(tx, '${write}').then(() => 'old')
      console.log('got', await store.idempotent({ scope: 's', key: 'k' }, sell).then(({ result }) => result, String))`
    const started = deferred()
    const ours = store.idempotent({ scope: 's', key: 'k' }, async (tx) => {
      await run(tx, 'update stock set sold = sold + 10')
      const old = runSource(t, source, { env, cwd: previous })
      started.resolve(old)
      const waits = async () => (await run(tx, 'select 1 from pg_locks where not granted')).length > 0
      await until(t, async () => old.lines.some((line) => line.startsWith('got ')) || (await waits()))
      return finish()
    })
    expect(await ours).toEqual({ result: 'old', replayed: true })
    expect(await (await started.promise).line(/^got /)).toBe('got old')
    expect(await query('select sum(sold)::integer as sold from stock')).toEqual([{ sold: 1 }])
  })

  test('the previous release works through a migration, beside this one, and after a rollback', async (t) => {
    if (!hasHistory) t.skip(`this clone lacks commit ${PREVIOUS}: run git fetch --unshallow`)
    const { env, open } = await versionOne(t)
    const services = []
    async function start(cwd) {
      const service = runSource(t, SERVICE, { env, cwd })
      services.push(service)
      await service.ready()
      return service
    }
    async function order(service, n) {
      service.child.stdin.write(`${n}\n`)
      return (await service.line(new RegExp(`^order ${n} `))).split(' ')[2]
    }
    const sent = () =>
      services.flatMap(({ lines }) => lines.filter((line) => line.startsWith('sent ')).map((line) => line.slice(5)))

    const old = await start(previous)
    const { store, query } = await open()
    await query('create table steps (job integer, step integer)')
    const count = async (table) => (await query(`select 1 from ${table}`)).length
    const settled = () =>
      until(
        t,
        async () => (await count("lameduck_jobs where state <> 'done'")) + (await count('lameduck_outbox')) === 0,
      )
    async function stop(service) {
      await settled()
      service.child.kill('SIGKILL')
      await service.exited
      await expireLead({ query })
    }
    await store.retryMessage((await store.parkedMessages())[0].id)
    await store.retryJob((await store.deadJobs())[0].id)
    const current = await start(ROOT)

    // Each release places every other order and replays the rest, while the previous one leads the relay.
    for (let n = 0; n < 10; n++) {
      const [first, second] = n % 2 ? [old, current] : [current, old]
      expect([await order(first, n), await order(second, n)]).toEqual(['placed', 'replayed'])
    }
    await stop(old)
    await order(current, 10)
    await until(t, () => sent().includes('z 10'))
    const rolledBack = await start(previous)
    expect([await order(rolledBack, 10), await order(rolledBack, 11)]).toEqual(['replayed', 'placed'])
    await stop(current)
    await order(rolledBack, 12)
    await settled()
    await until(t, () => sent().includes('z 12'))

    const orders = Array.from({ length: 13 }, (_, n) => n)
    expect(byKey(sent())).toEqual([
      ...['- unkeyed', 'a ready', 'b failing', 'b held', 'c parked', 'c behind parked', 'd behind discarded'],
      ...orders.map((n) => `z ${n}`),
    ])
    const steps = await query('select job, step from steps order by job, step')
    expect(steps.map(({ job, step }) => [job, step])).toEqual(orders.flatMap((n) => [0, 1, 2].map((step) => [n, step])))
    expect(services.flatMap((service) => service.logs().filter(({ level }) => level === 'error'))).toEqual([])
  })
})
