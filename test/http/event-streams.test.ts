import { setTimeout as sleep } from 'node:timers/promises'
import { describe, expect, test } from 'vitest'
import { H2C, HOLD_FINISH, HTTP, PROTOCOLS, start, WHILE_NOTHING_HAPPENS } from './support/harness.js'

const headers = { accept: 'text/event-stream' }
const RECONNECT = { status: 200, headers: { 'content-type': 'text/event-stream' }, body: 'retry: 1000\n\n' }

describe.concurrent.each(PROTOCOLS)('event streams on $name', (protocol) => {
  test('an endless one is ended cleanly and counted, and its handler may go on writing', async (t) => {
    const service = await start(t, { protocol, setUp: HOLD_FINISH })
    const events = service.connect().send('/events', { headers })
    await events.head
    await service.signal()

    expect((await events.read()).body).toBe('data: first\n\n')
    service.cue('write late')
    await service.line('wrote late')
    expect(await service.fetch('/events', { headers })).toMatchObject(RECONNECT)
    service.cue('release')
    expect((await service.exitsWith(0)).components.http).toMatchObject({ eventStreamsEnded: 1, handlersGivenUp: 0 })
  })

  test('one that answers a POST, or that its handler marked as finite, is work in flight', async (t) => {
    const service = await start(t, { protocol })
    const streams = [
      service.connect().send('/finite-events', { method: 'POST', headers }),
      service.connect().send('/finite-events?marked', { headers }),
    ]
    for (const stream of streams) await stream.head
    const responses = streams.map((stream) => stream.read())
    await service.signal()
    await service.phase('finish')
    await sleep(WHILE_NOTHING_HAPPENS)
    service.cue('answer')

    for (const response of responses) expect((await response).body).toBe('data: first\n\ndata: last\n\n')
    expect((await service.exitsWith(0)).components.http.eventStreamsEnded).toBe(0)
  })
})

describe.concurrent.each([HTTP, H2C])('event streams on $name', (protocol) => {
  test('one whose handler has sent no headers is told to reconnect, and the handler may still answer', async (t) => {
    const service = await start(t, { protocol, setUp: HOLD_FINISH })
    const response = service.connect().fetch('/events-without-headers', { headers })
    await service.got('/events-without-headers')
    await service.signal()

    expect(await response).toMatchObject(RECONNECT)
    service.cue('write late')
    await service.line('wrote late')
    service.cue('release')
    await service.exitsWith(0)
  })

  test('a late one from another origin may read that it should reconnect', async (t) => {
    const service = await start(t, { protocol, setUp: HOLD_FINISH })
    await service.signal()
    await service.phase('finish')

    const origin = 'https://shop.example'
    expect((await service.fetch('/events', { headers: { ...headers, origin } })).headers).toMatchObject({
      'access-control-allow-origin': origin,
      'access-control-allow-credentials': 'true',
    })
  })

  test('one whose client has left is not waited for', async (t) => {
    const service = await start(t, { protocol })
    const client = service.connect()
    const events = client.send('/events', { headers })
    await events.head
    events.leave()
    await client.fetch('/health/live')
    await service.signal()

    expect((await service.exitsWith(0)).components.http.handlersGivenUp).toBe(0)
  })
})
