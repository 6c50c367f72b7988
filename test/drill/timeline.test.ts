import { expect, test } from 'vitest'
import { diagnose } from '../../src/drill/diagnosis.js'
import { RequestLog } from '../../src/drill/request-log.js'
import { ENDINGS, type RequestFacts } from '../../src/drill/timeline.js'

function request(facts: Partial<RequestFacts>): RequestFacts {
  return { sentAt: 0, endedAt: 1, replica: 1, path: 0, connection: 'new', ending: 'answered', status: 200, ...facts }
}

test('the log gives back every fact of every request, across its blocks', () => {
  const requests = Array.from({ length: 10_000 }, (_, index) =>
    request({
      sentAt: index * 1000.25,
      endedAt: index * 1000.25 + 12.5,
      replica: index % 300,
      path: index % 7,
      connection: index % 2 ? 'new' : 'pooled',
      ending: ENDINGS[index % ENDINGS.length],
      status: index % 600,
    }),
  )
  const log = new RequestLog()
  for (const facts of requests) log.add(facts)
  expect([...log]).toEqual(requests)
})

test('the log holds a million requests in under 25 MB', () => {
  const before = process.memoryUsage().arrayBuffers
  const log = new RequestLog()
  for (let sentAt = 0; sentAt < 1_000_000; sentAt++) log.add(request({ sentAt }))
  expect(process.memoryUsage().arrayBuffers - before).toBeLessThan(25e6)
  expect(diagnose({ replicas: [], requests: log }).requests.sent).toBe(1_000_000)
})

test('a stop is charged only with the requests that its replica had at or after the signal', () => {
  const { requests, stops } = diagnose({
    replicas: [
      { id: 1, port: 1, at: { signalled: 100, exited: 130 }, exit: 0, output: '' },
      { id: 2, port: 2, at: {}, output: '' },
    ],
    requests: [
      request({ sentAt: 10, endedAt: 20, status: 500 }),
      request({ sentAt: 90, endedAt: 110 }),
      request({ sentAt: 105, endedAt: 120 }),
      request({ sentAt: 140, endedAt: 141, ending: 'refused', status: 0 }),
      request({ sentAt: 140, endedAt: 150, replica: 2, status: 503 }),
    ],
  })
  expect(requests).toEqual({ sent: 5, ok: 2, failed: 3 })
  expect(stops).toMatchObject([{ replica: { id: 1 }, inFlight: 1, late: 2, failed: 1, exitedAfter: 30 }])
})
