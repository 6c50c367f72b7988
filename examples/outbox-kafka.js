import { Kafka } from 'kafkajs'
import { createLifecycle } from 'lameduck'
import { kafkaConsumer } from 'lameduck/kafka'
import { postgresStore } from 'lameduck/postgres'
import pg from 'pg'

const life = createLifecycle()
const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL })
life.onClose('database', () => pool.end())
const store = await postgresStore(pool)

const kafka = new Kafka({ brokers: (process.env.KAFKA_BROKERS ?? '127.0.0.1:9092').split(',') })
const producer = kafka.producer()
await producer.connect()
life.onClose('kafka producer', () => producer.disconnect())

function send({ id, topic, key, payload }) {
  return producer.send({ topic, acks: -1, messages: [{ key, value: JSON.stringify(payload), headers: { id } }] })
}
life.add(store.relay(send, { isPermanent: (error) => error.type === 'MESSAGE_TOO_LARGE' }))

// The other side, usually another service.
async function handle({ message }) {
  const [id, payload] = [String(message.headers.id), JSON.parse(message.value)]
  await store.once({ consumer: 'billing', id }, (tx) => tx.query('insert into bills (item) values ($1)', [payload]))
}
const consumer = kafka.consumer({ groupId: 'billing', maxWaitTimeInMs: 1000 })
life.add(kafkaConsumer({ consumer, topics: ['orders'], fromBeginning: true, handle }))
await life.start()
