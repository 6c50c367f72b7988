import { Kafka } from 'kafkajs'
import { createLifecycle } from 'lameduck'
import { kafkaConsumer } from 'lameduck/kafka'

const { KAFKA_BROKERS = '127.0.0.1:9092', KAFKA_TOPIC = 'orders', KAFKA_GROUP = 'billing' } = process.env
const kafka = new Kafka({ brokers: KAFKA_BROKERS.split(',') })

const life = createLifecycle()
life.add(
  kafkaConsumer({
    consumer: kafka.consumer({ groupId: KAFKA_GROUP, maxWaitTimeInMs: 1000 }),
    topics: [KAFKA_TOPIC],
    concurrency: 4,
    async handle({ topic, partition, message }) {
      console.log(`${topic}[${partition}]@${message.offset}: ${message.value}`)
    },
  }),
)
await life.start()
