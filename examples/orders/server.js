import { createServer } from 'node:http'
import { createLifecycle, httpServer, retry } from 'lameduck'
import { cron } from 'lameduck/cron'
import { isUnavailable, open } from './database.js'
import { throughRabbitmq } from './rabbitmq.js'
import { createApp } from './routes.js'
import { recordMail, runExport, startExport } from './work.js'

const { PORT = 3000, AMQP_URL, EXPORT_SCHEDULE = '0 3 * * *' } = process.env

const life = createLifecycle()

// A replica may start while the database restarts.
const db = await retry(open, { signal: life.stopping, retryIf: isUnavailable, attempts: 30, maxDelay: '2s' })
life.onClose('database', () => db.close())
const { store } = db

const consume = (event) => recordMail(db, event)
const send = AMQP_URL ? await throughRabbitmq(life, AMQP_URL, consume) : consume
life.add(store.relay(send))

life.add(store.worker('export', (job) => runExport(db, job), { concurrency: 2 }))
life.add(cron('scheduled export', EXPORT_SCHEDULE, () => startExport(db), { store, timezone: 'UTC' }))
life.add(httpServer(createServer(createApp(db)).listen(PORT)))
await life.start()
