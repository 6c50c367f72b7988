import { connect } from 'amqplib'
import { createLifecycle } from 'lameduck'
import { rabbitConsumer } from 'lameduck/rabbitmq'

const life = createLifecycle()
const connection = await connect(process.env.AMQP_URL ?? 'amqp://127.0.0.1', { recovery: true, noDelay: true })
life.onClose('rabbitmq', () => connection.close())

life.add(
  rabbitConsumer({
    connection,
    queue: process.env.QUEUE ?? 'orders',
    concurrency: 8,
    async handle(message) {
      console.log(`handled ${message.content}`)
    },
  }),
)
await life.start()
