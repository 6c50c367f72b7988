import { execFile } from 'node:child_process'
import { once } from 'node:events'
import { cpSync, readFileSync, renameSync } from 'node:fs'
import { createServer } from 'node:net'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { connect } from 'amqplib'
import { assertResumes } from 'lameduck/testing'
import { afterAll, beforeAll, describe, test } from 'vitest'
import { runPayment } from '../examples/orders/payments.js'
import { mockProvider } from '../examples/orders/provider-mock.js'
import { deferred } from '../src/common/wait.js'
import { lameduck, scratchFolder } from './drill/support.js'
import { connect as openStore } from './store/connect.js'
import { installed } from './support/programs.js'
import { INITDB, startPostgres } from './support/servers/postgres.js'
import { RABBITMQ_SERVER, startRabbitmq } from './support/servers/rabbitmq.js'
import { freePort, neutralEnv, ROOT, run } from './support/service.js'

const SERVER = 'examples/orders/server.js'
const EFFECTS = 'examples/orders/effects.js'
const PATIENTLY = { timeout: 40_000, interval: 400 }

const onSqlite = (t) => ({
  ORDERS_DB: join(scratchFolder(t), 'orders.db'),
  DATABASE_URL: '',
  AMQP_URL: '',
  PROVIDER_URL: '',
})

function node(args, env) {
  return promisify(execFile)(process.execPath, args, { cwd: ROOT, env: neutralEnv(env) })
}

async function start(t, env) {
  const PORT = await freePort()
  const service = run(t, process.execPath, [SERVER], { env: { ...env, PORT, LAMEDUCK_DRAIN_DELAY: '0s' } })
  await service.ready()
  const request = (path, options) => fetch(`http://127.0.0.1:${PORT}${path}`, options)
  function order(key, body = { reference: key, item: 'tea' }) {
    const headers = { 'content-type': 'application/json', ...(key && { 'idempotency-key': key }) }
    return request('/orders', { method: 'POST', headers, body: typeof body === 'string' ? body : JSON.stringify(body) })
  }
  async function pay(key, body = { reference: key, cents: 450 }) {
    const headers = { 'content-type': 'application/json', 'idempotency-key': key }
    for (;;) {
      const response = await request('/payments', { method: 'POST', headers, body: JSON.stringify(body) })
      const answer = { status: response.status, body: await response.json() }
      if (answer.status !== 202) return answer
    }
  }
  const effects = async (table) => (await node([EFFECTS, table], env)).stdout.split('\n').filter(Boolean)
  return { ...service, port: PORT, request, order, pay, effects }
}

async function startProvider(t, beforeAnswer) {
  const { server, charges } = mockProvider(beforeAnswer)
  t.onTestFinished(() => void server.close().closeAllConnections())
  await once(server.listen(0, '127.0.0.1'), 'listening')
  return { charges, url: `http://127.0.0.1:${server.address().port}` }
}

/** The provider has made the charge, and holds back its answer until the replica has had the signal. */
async function paysOnceDespite(t, signal, database) {
  const [called, signalled] = [deferred(), deferred()]
  let calls = 0
  const { charges, url } = await startProvider(t, () => {
    calls++
    called.resolve()
    return signalled.promise
  })
  const env = { ...database, PROVIDER_URL: url }
  const first = await start(t, env)
  const firstAnswer = first.pay(signal).catch(() => 'none')
  await called.promise
  const second = await start(t, env)
  if (signal === 'SIGTERM') await first.signal()
  else await Promise.all([first.child.kill(signal), first.exited])
  signalled.resolve()

  const retry = await second.pay(signal)
  const [charge, ...others] = charges.values()
  t.expect(others).toEqual([])
  t.expect(retry).toEqual({ status: 201, body: { reference: signal, cents: 450, status: 'paid', charge: charge.id } })
  t.expect(await second.pay(signal)).toEqual(retry)
  t.expect((await second.effects('payments')).filter((reference) => reference === signal)).toEqual([signal])
  // On a starved machine, the first request's wait may end during the stop, and its retry be refused.
  t.expect(signal === 'SIGTERM' ? [retry, 'none'] : ['none']).toContainEqual(await firstAnswer)
  t.expect([(await first.exited).code, calls]).toEqual(signal === 'SIGTERM' ? [0, 1] : [null, 2])
}

async function servesItsRoutes(t, env) {
  const { expect } = t
  const { order, request, effects, signal, exited } = await start(t, env)

  const [first, again] = [await order('a'), await order('a')]
  expect([first.status, again.status, again.headers.get('idempotent-replayed')]).toEqual([201, 201, 'true'])
  expect([await first.json(), await again.json()]).toEqual(Array(2).fill({ id: 1, reference: 'a', item: 'tea' }))
  expect((await order('a', { reference: 'a', item: 'coffee' })).status).toBe(422)
  expect((await order('', { reference: 'b', item: 'tea' })).status).toBe(400)
  for (const body of ['{', { item: 'tea' }, { reference: 'two\nlines', item: 'tea' }, { reference: 'b', item: '\0' }]) {
    expect((await order('b', body)).status).toBe(400)
  }
  expect((await order("it's")).status).toBe(201)
  expect(await effects('orders')).toEqual(['a', "it's"])
  await expect.poll(async () => (await effects('mails')).sort(), PATIENTLY).toEqual(['a', "it's"])

  const accepted = await request('/exports', { method: 'POST', headers: { 'idempotency-key': 'e' } })
  expect(accepted.status).toBe(202)
  const location = accepted.headers.get('location')
  const stream = await request(`${location}/events`, { headers: { accept: 'text/event-stream' } })
  const done = { state: 'done', progress: 2, result: { lines: 2 } }
  expect((await stream.text()).trim().split('\n\n').at(-1)).toBe(`data: ${JSON.stringify(done)}`)
  expect(await (await request(location)).json()).toEqual(done)
  for (const path of ['none', 'none/events', '%00']) expect((await request(`/exports/${path}`)).status).toBe(404)

  await signal()
  expect((await exited).code).toBe(0)
}

describe.concurrent('the orders example', () => {
  test('serves its routes on SQLite', (t) => servesItsRoutes(t, onSqlite(t)))

  test.for(['SIGKILL', 'SIGTERM'])("charges and books once after %s during the provider's call", (signal, t) =>
    paysOnceDespite(t, signal, onSqlite(t)),
  )

  test('books no payment that is declined, malformed, or sent under a used key', async (t) => {
    const { charges, url } = await startProvider(t)
    const { pay, effects } = await start(t, { ...onSqlite(t), PROVIDER_URL: url })
    const large = { reference: 'a', cents: 100_001 }
    const declined = { status: 402, body: { ...large, status: 'declined' } }
    t.expect([await pay('a', large), await pay('a', large)]).toEqual([declined, declined])
    t.expect((await pay('a')).status).toBe(422)
    for (const cents of [0, 1.5, '1', 2 ** 31]) t.expect((await pay('b', { reference: 'b', cents })).status).toBe(400)
    t.expect([charges.size, await effects('payments')]).toEqual([1, []])
  })

  test('answers 202 while the provider is slow, and the outcome to a retry', async (t) => {
    const answering = deferred()
    const { charges, url } = await startProvider(t, () => answering.promise)
    const { request, pay } = await start(t, { ...onSqlite(t), PROVIDER_URL: url })
    const headers = { 'content-type': 'application/json', 'idempotency-key': 'a' }
    const pending = await request('/payments', { method: 'POST', headers, body: '{"reference":"a","cents":450}' })
    t.expect([pending.status, pending.headers.get('retry-after')]).toEqual([202, '1'])
    answering.resolve()
    t.expect([(await pay('a')).status, charges.size]).toEqual([201, 1])
  })

  test('has a payment job that resumes from every point', async (t) => {
    const { charges, url } = await startProvider(t)
    const { store, query, close } = await openStore('libsql', onSqlite(t).ORDERS_DB)
    t.onTestFinished(close)
    await query('create table payments (reference text, cents integer, charge text)')
    const db = { query: (sql, values, tx) => tx.prepare(sql.replace(/\$\d/g, '?')).run(...values) }
    await assertResumes(store, (job) => runPayment(db, url, job), {
      timeout: '30s',
      async setUp() {
        charges.clear()
        await query('delete from payments')
        return { reference: 'a', cents: 450 }
      },
      async check({ result }) {
        t.expect([...charges.values()]).toMatchObject([{ id: result.charge }])
        t.expect(await query('select charge from payments')).toMatchObject([{ charge: result.charge }])
      },
      sameResult: false,
    })
  })

  test('starts an export on its schedule', async (t) => {
    const env = onSqlite(t)
    await (await start(t, { ...env, EXPORT_SCHEDULE: '* * * * * *' })).order('a')
    const source = `const db = await (await import('./examples/orders/database.js')).open()
      console.log((await db.query('select reference from export_lines'))[0]?.reference)`
    const exported = async () => (await node(['--input-type=module', '--eval', source], env)).stdout
    await t.expect.poll(exported, PATIENTLY).toBe('a\n')
  })

  test('has every order and mail exactly once after crashes', async (t) => {
    const load = [
      '--request=POST /orders',
      '--header=Idempotency-Key: {id}',
      '--body={"reference":"{id}","item":"tea"}',
    ]
    const effects = ['orders', 'mails'].map((table) => `--effects=node ${EFFECTS} ${table}`)
    const drill = ['drill', '--json', '--kill=3', '--rate=30', '--warm-up=1s', ...load, ...effects]
    const result = JSON.parse((await lameduck([...drill, '--', process.execPath, SERVER], onSqlite(t)).finished).stdout)
    t.expect(result).toMatchObject({ verdict: 'pass', crashes: { count: 3 }, effects: { lost: 0, duplicated: 0 } })
    t.expect(result.effects.acknowledged).toBeGreaterThan(0)
  })

  test('takes a signal while it waits for the database as an ordinary stop', async (t) => {
    const down = createServer((socket) => socket.destroy()).listen(0, '127.0.0.1')
    t.onTestFinished(() => void down.close())
    await once(down, 'listening')
    const env = { DATABASE_URL: `postgres://127.0.0.1:${down.address().port}/orders`, AMQP_URL: '' }
    const { line, signal, exited, report } = run(t, process.execPath, [SERVER], { env })
    await line(/Cannot open the database/)
    await signal()
    t.expect((await exited).code).toBe(143)
    t.expect(report()).toMatchObject({ reason: 'SIGTERM', failed: [], cut: [] })
  })

  test('has an ECS health check that passes only while it runs', async (t) => {
    const task = JSON.parse(readFileSync(join(ROOT, 'examples/orders/deploy/ecs-task-definition.json'), 'utf8'))
    const [{ healthCheck, portMappings }] = task.containerDefinitions
    const { port, signal, exited } = await start(t, onSqlite(t))
    const [, , ...args] = healthCheck.command.map((word) => word.replace(/:\d+\//, `:${port}/`))
    t.expect(healthCheck.command.join(' ')).toContain(`:${portMappings[0].containerPort}/`)
    await node(args)
    await signal()
    await exited
    await t.expect(node(args)).rejects.toMatchObject({ code: 1 })
  })

  test('has deployment files that pass a strict check, in place and once copied', async (t) => {
    const copy = scratchFolder(t)
    cpSync(join(ROOT, 'examples/orders'), copy, { recursive: true })
    renameSync(join(copy, 'deploy/package.json'), join(copy, 'package.json'))
    const check = async (folder) => (await node(['dist/cli/main.js', 'check', '--strict', '--verbose', folder])).stdout
    t.expect(await check('examples/orders')).toMatch(/Checked 2 workloads.*: 0 errors, 0 warnings/)
    t.expect((await check(copy)).match(/signal → .*/g)).toEqual(Array(2).fill(t.expect.stringMatching(/→ node /)))
  })
})

const hasServers =
  installed(INITDB, 'apt-get install postgresql') && installed(RABBITMQ_SERVER, 'apt-get install rabbitmq-server')

describe.skipIf(!hasServers)('the orders example on PostgreSQL and RabbitMQ', () => {
  let postgres
  let rabbitmq
  let env
  beforeAll(async () => {
    postgres = await startPostgres()
    rabbitmq = await startRabbitmq()
    env = { DATABASE_URL: postgres.url, AMQP_URL: rabbitmq.url }
  }, 90_000)
  afterAll(() => Promise.all([postgres?.stop(), rabbitmq?.stop()]))

  test('serves its routes', (t) => servesItsRoutes(t, env))

  test.for(['SIGKILL', 'SIGTERM'])("charges and books once after %s during the provider's call", (signal, t) =>
    paysOnceDespite(t, signal, env),
  )

  test('loses no mail to a deleted queue, and none waits behind messages that are not events', async (t) => {
    const { order, effects } = await start(t, env)
    const mailed = (reference) => t.expect.poll(() => effects('mails'), PATIENTLY).toContain(reference)
    await order('before')
    await mailed('before')
    const connection = await connect(env.AMQP_URL)
    t.onTestFinished(() => connection.close())
    const channel = await connection.createConfirmChannel()
    for (let count = 0; count < 10; count++) channel.sendToQueue('order.placed', Buffer.from('junk'))
    await channel.waitForConfirms()
    await order('behind-junk')
    await mailed('behind-junk')

    await channel.deleteQueue('order.placed')
    await order('no-queue')
    await mailed('no-queue')
  })

  test('answers 503 while the database is down, and takes the same order afterwards', async (t) => {
    const { order, effects } = await start(t, env)
    let starting
    await postgres.restart(async () => {
      starting = start(t, env)
      const refused = await order('database')
      t.expect([refused.status, refused.headers.get('retry-after')]).toEqual([503, '1'])
    })
    t.expect((await order('database')).status).toBe(201)
    t.expect((await (await starting).order('database')).headers.get('idempotent-replayed')).toBe('true')
    await t.expect.poll(() => effects('mails'), PATIENTLY).toContain('database')
  })

  test('starts and takes orders while the broker is down, and mails them afterwards', {
    timeout: 120_000,
  }, async (t) => {
    const early = await start(t, env)
    let late
    await rabbitmq.restart(async () => {
      late = await start(t, env)
      t.expect([(await early.order('early')).status, (await late.order('late')).status]).toEqual([201, 201])
    })
    const mails = async () => (await early.effects('mails')).filter((name) => /early|late/.test(name)).sort()
    await t.expect.poll(mails, PATIENTLY).toEqual(['early', 'late'])
    for (const { signal } of [early, late]) await signal()
    t.expect([(await early.exited).code, (await late.exited).code]).toEqual([0, 0])
  })
})
