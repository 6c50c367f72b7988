import { promisify } from 'node:util'
import { connect } from 'amqplib'
import { createLifecycle } from 'lameduck'
import { postgresStore } from 'lameduck/postgres'
import { rabbitConsumer } from 'lameduck/rabbitmq'
import pg from 'pg'

const life = createLifecycle()
const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL })
life.onClose('database', () => pool.end())
const store = await postgresStore(pool)

const connection = await connect(process.env.AMQP_URL ?? 'amqp://127.0.0.1', { recovery: true, noDelay: true })
life.onClose('rabbitmq', () => connection.close())

// RabbitMQ confirms a message that it has no queue for, but returns it first.
const returned = new Set()
async function openChannel() {
  const channel = await connection.createConfirmChannel()
  channel.on('error', console.error).on('close', () => (opening = undefined))
  channel.on('return', ({ properties }) => returned.add(properties.messageId))
  await channel.assertQueue('orders', { durable: true })
  return channel
}
let opening = openChannel()
await opening

async function send({ id, payload }) {
  opening ??= openChannel().catch((error) => {
    opening = undefined
    throw error
  })
  const channel = await opening
  const content = Buffer.from(JSON.stringify(payload))
  const options = { messageId: id, persistent: true, mandatory: true }
  await promisify(channel.sendToQueue).call(channel, 'orders', content, options)
  if (returned.delete(id)) throw new Error('The queue is missing')
}
life.add(store.relay(send))

// The other side, usually another service.
async function handle(message) {
  const [id, payload] = [message.properties.messageId, JSON.parse(message.content)]
  await store.once({ consumer: 'billing', id }, (tx) => tx.query('insert into bills (item) values ($1)', [payload]))
}
life.add(rabbitConsumer({ connection, queue: 'orders', concurrency: 1, handle }))
await life.start()
