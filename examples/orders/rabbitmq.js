import { promisify } from 'node:util'
import { connect } from 'amqplib'
import { rabbitConsumer } from 'lameduck/rabbitmq'

const QUEUE = 'order.placed'

async function declareQueue(connection) {
  const channel = await connection.createChannel()
  channel.on('error', warn)
  await channel.assertQueue(QUEUE, { durable: true })
  await channel.close()
}

const warn = (error) => console.warn(`RabbitMQ: ${error.message}`)

/** Has `consume` called for each event in the queue, and returns the function that puts one there. */
export async function throughRabbitmq(life, url, consume) {
  // Orders are taken while the broker is away, even from the start: their events wait in the outbox.
  const recovery = { waitForConnect: false, maxDelay: 2000, setup: declareQueue }
  const connection = await connect(url, { recovery, noDelay: true })
  connection.on('error', warn).on('connect-failed', warn)
  life.onClose('rabbitmq', () => connection.close())

  const handle = ({ properties, content }) => consume({ id: properties.messageId, payload: JSON.parse(content) })
  life.add(rabbitConsumer({ connection, queue: QUEUE, concurrency: 8, handle }))

  let opening
  async function openChannel() {
    try {
      const channel = await connection.createConfirmChannel()
      return channel.on('error', warn).on('close', () => (opening = undefined))
    } catch (error) {
      opening = undefined
      throw error
    }
  }

  return async function send({ id, payload }) {
    opening ??= openChannel()
    const channel = await opening
    const content = Buffer.from(JSON.stringify(payload))
    await promisify(channel.sendToQueue).call(channel, QUEUE, content, { messageId: id, persistent: true })
  }
}
