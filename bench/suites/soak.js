import { setMaxListeners } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { startPostgres } from '../../test/support/servers/postgres.js'
import { startRabbitmq } from '../../test/support/servers/rabbitmq.js'
import { bundleService } from '../soak/bundle.js'
import { startClients } from '../soak/clients.js'
import { watchEffects } from '../soak/effects.js'
import { Fleet } from '../soak/fleet.js'
import { CHECK_INTERVAL, startHaproxy } from '../soak/haproxy.js'
import { coverageTable, effectTable, requestTable, stopTable } from '../soak/tables.js'

export const packages = ['express', 'pg', 'amqplib']

const REPLICAS = 3
const RATE = 50
const EARLIER_ORDERS = 5000
const SLOTS = 16
const DRAIN_DELAY = '500ms'
/** In ms. Slow commits make kills land where they hurt: after a write is sure to commit, and before anyone is told. */
const COMMIT_DELAY = 30
const DOWNTIME = 1000
/** An export that no client asked for would count as doubled. */
const LEAP_DAY = '0 3 29 2 *'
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
    const settings = { fsync: 'on', commit_delay: COMMIT_DELAY * 1000, commit_siblings: 0 }
    const database = own(await startPostgres({ settings }))
    const broker = own(await startRabbitmq())
    const proxy = own(await startHaproxy(SLOTS, signal))
    const env = {
      DATABASE_URL: database.url,
      AMQP_URL: broker.url,
      LAMEDUCK_DRAIN_DELAY: DRAIN_DELAY,
      EXPORT_SCHEDULE: LEAP_DAY,
    }
    const fleet = own(new Fleet(await bundleService(), proxy, env, fail))
    await fleet.grow(REPLICAS)
    const effects = watchEffects(database.url, broker.url, signal)
    await effects.addEarlierOrders(EARLIER_ORDERS)
    const clients = own(startClients(proxy.url, RATE, signal, fail))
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
  /** No replica can start without the database, so the successors come first. Those that stay must recover unaided. */
  async function outageOf(name, restart) {
    await fleet.grow(3)
    const mailsBefore = await effects.mailsInNextSecond()
    const began = performance.now()
    const stops = [fleet.retire('SIGTERM')]
    await restart(() => {
      stops.push(fleet.retire('SIGTERM'), fleet.retire('SIGKILL'))
      return sleep(DOWNTIME)
    })
    const ended = performance.now()
    await Promise.all(stops)
    await effects.untilCaughtUp(`the ${name}'s outage`)
    return { name, began, ended, mailsBefore }
  }

  const began = performance.now()
  await fleet.replace(Array.from({ length: stopsOfEachKind }, () => ['SIGKILL', 'SIGTERM']).flat())
  await effects.untilCaughtUp('the replacements')
  // Counted now, since an outage repeats work too. An interruption by a graceful stop costs no attempt.
  const repeats = {
    redelivered: fleet.countLines(/^Event .* came again/),
    resumedAfterStop: fleet.countLines(/^Export .* resumes .* attempt 1\./),
    resumedAfterKill: fleet.countLines(/^Export .* resumes .* attempt (?!1\.)/),
  }
  const outages = {
    database: await outageOf('database', (whileDown) => database.restart(whileDown, { crash: true })),
    broker: await outageOf('broker', broker.restart),
  }
  const load = { began, ended: performance.now() }
  await clients.finish()
  await effects.untilNoneWaits()
  const stopped = fleet.history.filter(({ signal }) => signal)
  await fleet.retireAll()

  const attempts = clients.attempts.map((attempt) => ({
    ...attempt,
    termination: 'unlogged',
    ...proxy.routes.get(attempt.id),
  }))
  const facts = { attempts, replicas: fleet.history, stopped, outages, repeats }
  const story =
    `${REPLICAS} or more ready replicas of examples/orders, bundled to start faster, took ${RATE} orders and one export ` +
    `a second for ${seconds(load)}. After the replacements, PostgreSQL (fsync on, commit_delay ${COMMIT_DELAY} ms) was ` +
    `stopped without a checkpoint and was away for ${seconds(outages.database)}, and RabbitMQ's restart took ` +
    `${seconds(outages.broker)}. HAProxy checks readiness every ${CHECK_INTERVAL} ms and retries nothing; the drain ` +
    `delay is ${DRAIN_DELAY}. Clients connect anew for each attempt, back off, and retry with the same key.`
  return [requestTable(facts, story), stopTable(facts), await effectTable(effects, clients), coverageTable(facts)]
}

const seconds = ({ began, ended }) => `${((ended - began) / 1000).toFixed(1)} s`
