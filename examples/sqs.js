import { SQSClient } from '@aws-sdk/client-sqs'
import { createLifecycle } from 'lameduck'
import { sqsConsumer } from 'lameduck/sqs'

const life = createLifecycle()
const client = new SQSClient({ useQueueUrlAsEndpoint: false })
life.onClose('sqs client', () => client.destroy())

async function handle(message) {
  console.log(`received ${message.Body}`)
}

life.add(sqsConsumer({ client, queueUrl: process.env.QUEUE_URL, concurrency: 10, handle }))
await life.start()
