import { randomUUID } from 'node:crypto'
import { existsSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import { SQS } from '@aws-sdk/client-sqs'
import { launchServer } from './launch.js'

const LOCAL_MOTO = fileURLToPath(new URL('../../../.tools/moto/bin/moto_server', import.meta.url))
const CUSTOMISATION = fileURLToPath(new URL('moto', import.meta.url))
export const MOTO = existsSync(LOCAL_MOTO) ? LOCAL_MOTO : 'moto_server'

/** Starts moto on loopback. `env` points a process's SDK at it. It keeps no queue across `restart()`. */
export async function startSqs() {
  let server = await launch(0)
  const { url } = server
  const env = {
    AWS_ENDPOINT_URL_SQS: url,
    AWS_REGION: 'us-east-1',
    AWS_ACCESS_KEY_ID: 'test',
    AWS_SECRET_ACCESS_KEY: 'test',
    AWS_EC2_METADATA_DISABLED: 'true',
  }
  process.env.AWS_EC2_METADATA_DISABLED = 'true'
  const client = sqsClient(url)
  return {
    url,
    env,
    client,
    createQueue: (attributes) => createQueue(client, env, attributes),
    async stop() {
      client.destroy()
      await server.stop()
    },
    async restart() {
      await server.stop()
      server = await launch(new URL(url).port)
    },
  }
}

export function sqsClient(endpoint) {
  const credentials = { accessKeyId: 'test', secretAccessKey: 'test' }
  return new SQS({ endpoint, region: 'us-east-1', useQueueUrlAsEndpoint: false, credentials })
}

async function launch(port) {
  const env = { ...process.env, PYTHONPATH: CUSTOMISATION, PYTHONDONTWRITEBYTECODE: '1' }
  const ready = /Running on (http:\/\/127\.0\.0\.1:\d+)\D/
  const { match, stop } = await launchServer(MOTO, ['-H', '127.0.0.1', '-p', String(port)], { env, ready })
  return { url: match[1], stop }
}

async function createQueue(client, env, Attributes = {}) {
  const name = `${randomUUID()}${Attributes.FifoQueue ? '.fifo' : ''}`
  const { QueueUrl } = await client.createQueue({ QueueName: name, Attributes })
  return {
    name,
    url: QueueUrl,
    env: { ...env, QUEUE_URL: QueueUrl },
    /** `fieldsOf(body)` adds to a message's entry. */
    async send(bodies, fieldsOf = () => ({})) {
      for (let from = 0; from < bodies.length; from += 10) {
        const batch = bodies.slice(from, from + 10)
        const Entries = batch.map((body, index) => ({ Id: String(index), MessageBody: body, ...fieldsOf(body) }))
        await client.sendMessageBatch({ QueueUrl, Entries })
      }
    },
    async counts() {
      const { Attributes: counts } = await client.getQueueAttributes({ QueueUrl, AttributeNames: ['All'] })
      return {
        visible: Number(counts.ApproximateNumberOfMessages),
        hidden: Number(counts.ApproximateNumberOfMessagesNotVisible),
      }
    },
  }
}
