import { setMaxListeners } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { startPostgres } from '../../test/support/servers/postgres.js'
import { startRabbitmq } from '../../test/support/servers/rabbitmq.js'
import { blame, receiversOf } from '../soak/blame.js'
import { bundleService } from '../soak/bundle.js'
import { startClients } from '../soak/clients.js'
import { watchEffects } from '../soak/effects.js'
import { Fleet, REPLICAS } from '../soak/fleet.js'
import { CHECK_INTERVAL, startHaproxy } from '../soak/haproxy.js'
import { exactly } from '../support/table.js'

export const packages = ['express', 'pg', 'amqplib']

const RATE = 50
const SLOTS = 16
const DRAIN_DELAY = '500ms'
const DATABASE_DOWNTIME = 1000
const LONGEST_RUN = 10 * 60_000

export async function run({ quick }) {
  const abort = new AbortController()
  const { signal } = abort
  setMaxListeners(0, signal)
  const fail = (error) => abort.abort(error)
  const watchdog = setTimeout(() => fail(new Error(`The soak did not end in ${LONGEST_RUN / 1000} s.`)), LONGEST_RUN)
  const started = []
  const own = (part) => started[started.push(part) - 1]
  try {
    const database = own(await startPostgres({ settings: { fsync: 'on' } }))
    const broker = own(await startRabbitmq())
    const proxy = own(await startHaproxy(SLOTS, signal))
    const env = { DATABASE_URL: database.url, AMQP_URL: broker.url, LAMEDUCK_DRAIN_DELAY: DRAIN_DELAY }
    const fleet = own(new Fleet(await bundleService(), proxy, env, fail))
    await fleet.start()
    const clients = own(startClients(proxy.url, RATE, signal))
    const effects = watchEffects(database.url, broker.url, signal)
    return await soak({ database, broker, proxy, fleet, clients, effects }, quick ? 10 : 200)
  } catch (error) {
    throw signal.aborted ? signal.reason : error
  } finally {
    clearTimeout(watchdog)
    abort.abort()
    for (const part of started.reverse()) await part.stop()
  }
}

async function soak({ database, broker, proxy, fleet, clients, effects }, stopsOfEachKind) {
  const signals = Array.from({ length: stopsOfEachKind }, () => ['SIGTERM', 'SIGKILL']).flat()
  const third = Math.floor(signals.length / 3)
  const began = performance.now()

  await fleet.replace(signals.slice(0, third))
  const outage = await during(() => database.restart(() => sleep(DATABASE_DOWNTIME), { crash: true }))
  // The replicas that lived through the outage must recover by themselves, before a replacement can hide that they did not.
  const recovery = await during(effects.untilMailsCatchUp)
  const brokerRestart = during(broker.restart)
  const outcomes = await Promise.allSettled([brokerRestart, fleet.replace(signals.slice(third))])
  const failure = outcomes.find(({ status }) => status === 'rejected')
  if (failure) throw failure.reason
  const stopped = fleet.history.filter(({ signal }) => signal)
  const mailedUnderFire = await effects.count('mails')
  await clients.finish()
  const load = { began, ended: performance.now() }

  await effects.untilMailsCatchUp()
  await effects.untilNoneWaits()
  await fleet.retireAll()

  const attempts = clients.attempts.map((attempt) => ({ ...attempt, ...proxy.routes.get(attempt.id) }))
  const story =
    `${REPLICAS} or more ready replicas of examples/orders, bundled to start faster, ` +
    `took ${RATE} orders a second for ${seconds(load)}. PostgreSQL (fsync on) was ` +
    `stopped without a checkpoint and was away for ${seconds(outage)}; replacements paused until the mails had caught ` +
    `up, ${seconds(recovery)} later. RabbitMQ's restart took ${seconds(await brokerRestart)}, and they went on meanwhile.`
  return [
    requestTable(attempts, fleet.history, outage, [story, METHOD]),
    stopTable(stopped, attempts),
    await effectTable(effects, clients.references, mailedUnderFire),
  ]
}

const METHOD =
  `HAProxy checks readiness every ${CHECK_INTERVAL} ms and retries nothing; the drain delay is ${DRAIN_DELAY}. Clients ` +
  'connect anew for each attempt, back off, and retry with the same key; HAProxy reuses its connections to the replicas. ' +
  "A failure is a kill's if HAProxy logged a broken or refused connection to a killed replica, " +
  "and the database's if a replica that was not stopping answered 503 during the outage. Any other counts as a " +
  "graceful stop's. Outcomes are a status and HAProxy's termination state: SC is refused, SH is cut before the answer."

const CAUSES = { graceful: 'a graceful stop, or unexplained', kill: 'a SIGKILL', database: 'the database outage' }

function requestTable(attempts, replicas, outage, notes) {
  const failed = attempts.filter(({ ok }) => !ok)
  const rows = Object.entries(CAUSES).map(([cause, label]) => {
    const blamed = failed.filter((attempt) => blame(attempt, replicas, outage) === cause)
    const outcomes = summarise(blamed.map(({ outcome, termination = 'unlogged' }) => `${outcome} ${termination}`))
    return { label, value: blamed.length, target: cause === 'graceful' ? exactly(0) : undefined, details: { outcomes } }
  })
  return { title: `Failures among ${attempts.length} attempts, by cause`, unit: 'failed', rows, notes }
}

function stopTable(stopped, attempts) {
  const graceful = stopped.filter(({ signal }) => signal === 'SIGTERM')
  const unclean = graceful.filter(({ exit }) => exit !== 0)
  const answeredWhileStopping = attempts.filter(
    (attempt) => attempt.ok && receiversOf(attempt, graceful).some(({ signalled }) => signalled <= attempt.began),
  )
  const rows = [
    { label: 'SIGKILLs', value: stopped.length - graceful.length },
    { label: 'graceful stops', value: graceful.length },
    { label: 'graceful stops that did not exit 0', value: unclean.length, target: exactly(0) },
    { label: 'requests sent to a replica after its SIGTERM, and accepted', value: answeredWhileStopping.length },
  ]
  const notes = unclean.slice(0, 3).map(({ exit, output }) => `A replica that ended with ${exit} wrote:\n${output}`)
  return { title: 'Stops under load', unit: 'count', rows, notes }
}

async function effectTable(effects, references, mailedUnderFire) {
  const rows = []
  for (const table of ['orders', 'mails']) {
    const details = await effects.tally(table, references)
    rows.push({ label: table, value: details.lost + details.doubled, target: exactly(0), details })
  }
  rows.push({ label: 'events left in the outbox or the queue', value: await effects.waiting(), target: exactly(0) })
  const note =
    `No constraint keeps a duplicate out of either table. ${mailedUnderFire} mails were written before the last stop ` +
    "ended. A killed relay's lease is left to run out, and events wait in the outbox until then."
  return { title: `Effects of ${references.length} accepted orders`, unit: 'wrong', rows, notes: [note] }
}

async function during(work) {
  const began = performance.now()
  await work()
  return { began, ended: performance.now() }
}

const seconds = ({ began, ended }) => `${((ended - began) / 1000).toFixed(1)} s`

function summarise(names) {
  return [...new Set(names)].map((name) => `${name}: ${names.filter((other) => other === name).length}`).join(', ')
}
