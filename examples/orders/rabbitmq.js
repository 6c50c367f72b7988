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

function eventIn({ properties, content }) {
  try {
    const payload = JSON.parse(content)
    return properties.messageId && payload?.reference ? { id: properties.messageId, payload } : undefined
  } catch {
    return undefined
  }
}

const warn = (error) => console.warn(`RabbitMQ: ${error.message}`)

/** Has `consume` called for each event in the queue, and returns the function that puts one there. */
export async function throughRabbitmq(life, url, consume) {
  // Orders are taken while the broker is away, even from the start: their events wait in the outbox.
  const recovery = { waitForConnect: false, maxDelay: 2000, setup: declareQueue }
  const connection = await connect(url, { recovery, noDelay: true })
  connection.on('error', warn).on('connect-failed', warn)
  life.onClose('rabbitmq', () => connection.close())

  function handle(message) {
    const event = eventIn(message)
    // A throw has it delivered again, which could never help this one, and would cost a slot for good.
    return event ? consume(event) : warn(new Error(`dropped a message in ${QUEUE} that is not an event`))
  }
  life.add(rabbitConsumer({ connection, queue: QUEUE, concurrency: 8, handle }))

  // RabbitMQ confirms a message that it has no queue for, but returns it first.
  const returned = new Set()
  let opening
  async function openChannel() {
    try {
      const channel = await connection.createConfirmChannel()
      channel.on('return', ({ properties }) => returned.add(properties.messageId))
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
    const options = { messageId: id, persistent: true, mandatory: true }
    await promisify(channel.sendToQueue).call(channel, QUEUE, content, options)
    if (!returned.delete(id)) return
    await declareQueue(connection)
    throw new Error(`the queue ${QUEUE} was missing`)
  }
}
