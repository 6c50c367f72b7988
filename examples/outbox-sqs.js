import { createHash } from 'node:crypto'
import { SendMessageCommand, SQSClient } from '@aws-sdk/client-sqs'
import { createLifecycle } from 'lameduck'
import { postgresStore } from 'lameduck/postgres'
import { sqsConsumer } from 'lameduck/sqs'
import pg from 'pg'

const life = createLifecycle()
const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL })
life.onClose('database', () => pool.end())
const store = await postgresStore(pool)

const queueUrl = process.env.QUEUE_URL // a FIFO queue
const client = new SQSClient({ useQueueUrlAsEndpoint: false })
life.onClose('sqs client', () => client.destroy())

function send({ id, key, payload }, { signal }) {
  const command = new SendMessageCommand({
    QueueUrl: queueUrl,
    MessageBody: JSON.stringify({ id, payload }),
    MessageGroupId: key ? createHash('sha256').update(key).digest('hex') : id, // SQS allows few characters
    MessageDeduplicationId: id,
  })
  return client.send(command, { abortSignal: signal })
}
life.add(store.relay(send, { isPermanent: (error) => error.name === 'InvalidMessageContents' }))

// The other side, usually another service.
async function handle(message) {
  const { id, payload } = JSON.parse(message.Body)
  await store.once({ consumer: 'billing', id }, (tx) => tx.query('insert into bills (item) values ($1)', [payload]))
}
life.add(sqsConsumer({ client, queueUrl, handle }))
await life.start()
