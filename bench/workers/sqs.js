// Consumes QUEUE_URL as the contender named in the argument, and prints a word for each event.
import { writeSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { createLifecycle } from 'lameduck'
import { sqsConsumer } from 'lameduck/sqs'
import { Consumer } from 'sqs-consumer'
import { sqsClient } from '../../test/support/servers/sqs.js'

const CONCURRENCY = 10
const queueUrl = process.env.QUEUE_URL
const client = sqsClient(process.env.AWS_ENDPOINT_URL_SQS)
const say = (word) => writeSync(1, `${word}\n`)

client.middlewareStack.add(
  (next, { commandName }) =>
    async (call) => {
      const result = await next(call)
      say('request')
      if (commandName.startsWith('DeleteMessage')) for (const _ of result.output.Successful ?? [call]) say('deleted')
      return result
    },
  { step: 'initialize' },
)

/** A message's body is how many milliseconds it takes. */
async function handle(message) {
  if (message.Body !== '0') await sleep(Number(message.Body))
  say('handled')
  return message
}

function startPeer(handlers) {
  const patience = { waitTimeSeconds: 1, pollingCompleteWaitTimeMs: 8000 }
  const peer = Consumer.create({ sqs: client, queueUrl, batchSize: CONCURRENCY, ...patience, ...handlers })
  peer.on('error', console.error).on('stopped', () => process.exit())
  process.on('SIGTERM', () => peer.stop())
  peer.start()
}

const contenders = {
  lameduck() {
    const life = createLifecycle({ gracePeriod: '10s' })
    life.add(sqsConsumer({ client, queueUrl, concurrency: CONCURRENCY, handle }))
    return life.start()
  },
  batch: () => startPeer({ handleMessageBatch: (messages) => Promise.all(messages.map(handle)) }),
  single: () => startPeer({ handleMessage: handle }),
}

await contenders[process.argv[2]]()
