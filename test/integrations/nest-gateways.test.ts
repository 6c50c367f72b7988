import { once } from 'node:events'
import { io } from 'socket.io-client'
import { describe, test } from 'vitest'
import { WebSocket } from 'ws'
import { freePort } from '../support/service.js'
import { startNest, whole } from './nest-service.js'

async function connectSocketIo(t, port, { transport, options }) {
  const url = `http://127.0.0.1:${port}/${options?.namespace ?? ''}`
  const socket = io(url, { transports: [transport], reconnection: false, forceNew: true })
  t.onTestFinished(() => socket.close())
  const answers = []
  socket.on('answer', (data) => answers.push(data))
  await new Promise((resolve, reject) => socket.on('connect', resolve).on('connect_error', reject))
  // After this reason a client reconnects.
  const toldToReconnect = new Promise((resolve) => socket.on('disconnect', (why) => resolve(why === 'transport close')))
  return { answers, toldToReconnect, leave: () => socket.close(), send: (event, data) => socket.emit(event, data) }
}

async function connectWs(t, port, { options }) {
  const socket = new WebSocket(`ws://127.0.0.1:${port}${options?.path ?? ''}`)
  t.onTestFinished(() => socket.terminate())
  const answers = []
  socket.on('message', (text) => answers.push(JSON.parse(text).data))
  await once(socket, 'open')
  const toldToReconnect = once(socket, 'close').then(([code]) => code === 1012)
  return { answers, toldToReconnect, send: (event, data) => socket.send(JSON.stringify({ event, data })) }
}

async function start(t, { ownPort, preload, ...gateway }, settings = {}) {
  const port = ownPort ? await freePort() : 0
  const app = await startNest(t, { gateway: { ...gateway, port }, preload, ...settings })
  const connect = () => (gateway.platform === 'ws' ? connectWs : connectSocketIo)(t, port || app.port, gateway)
  return { app, connect }
}

describe.concurrent('a gateway', () => {
  test.for([
    { transport: 'websocket' },
    { transport: 'polling', options: { namespace: 'chat' } },
    { transport: 'polling', ownPort: true },
    { transport: 'websocket', ownPort: true, options: { namespace: 'chat' } },
    { transport: 'polling', ownPort: true, preload: true },
    { platform: 'ws', ownPort: true, preload: true },
    { platform: 'ws' },
    { platform: 'ws', ownPort: true },
    { platform: 'ws', ownPort: true, options: { path: '/chat' } },
  ])('sends an idle client away first, and a busy one after its reply: %j', async (gateway, t) => {
    const { app, connect } = await start(t, gateway)
    const [idle, busy] = [await connect(), await connect()]
    busy.send('list', ['held-1', 'slow-2'])
    await app.began('held-1')
    await app.signal()
    t.expect(await idle.toldToReconnect).toBe(true)
    await app.line('ended slow-disconnect')
    app.send('held-1')
    t.expect(await busy.toldToReconnect).toBe(true)
    t.expect(busy.answers).toEqual(['did held-1', 'did slow-2'])
    const disconnect = whole('slow-disconnect')
    await app.expectCleanStop('began held-1', ...disconnect, 'ended held-1', ...whole('slow-2'), ...disconnect)
  })

  test.for([{ transport: 'polling' }, { platform: 'ws' }])('may be added after listen: %j', async (gateway, t) => {
    const { app, connect } = await start(t, gateway, { addLate: true })
    const client = await connect()
    client.send('ask', 'held-1')
    await app.began('held-1')
    await app.signal()
    await app.phase('finish')
    app.send('held-1')
    t.expect([await client.toldToReconnect, client.answers]).toEqual([true, ['did held-1']])
    t.expect((await app.exited).code).toBe(0)
  })

  test('on a port of its own takes clients through the drain, in an app with no HTTP server', async (t) => {
    const microservice = { transport: 'TCP', options: { host: '127.0.0.1', port: await freePort() } }
    const settings = { kind: 'microservice', microservice, drainDelay: '3s' }
    const { app, connect } = await start(t, { transport: 'polling', ownPort: true }, settings)
    await app.signal()
    const client = await connect()
    client.send('ask', 'late')
    t.expect([await client.toldToReconnect, client.answers]).toEqual([true, ['did late']])
    await app.expectCleanStop(...whole('late'), ...whole('slow-disconnect'))
    t.expect(app.report().routingLag).not.toBeNull()
  })

  test.for([
    ['tell', 0],
    ['ask', 1],
  ])('sends away a client that never stops sending "%s", and exits %i', async ([event, code], t) => {
    const { app, connect } = await start(t, { platform: 'ws' }, { gracePeriod: '6s' })
    const client = await connect()
    const sender = setInterval(() => client.send(event, 'slow-1'), 5)
    t.onTestFinished(() => clearInterval(sender))
    await app.began('slow-1')
    await app.signal()
    t.expect(await client.toldToReconnect).toBe(true)
    t.expect([(await app.exited).code, app.report().cut]).toEqual([code, []])
    t.expect(app.lines.join().includes('the reply to message ask was lost')).toBe(code === 1)
  })

  test.for([
    ['obeys-1', ['gateway message tell']],
    ['held-1', []],
  ])('a handler that ends after the abort is lost only if it may have obeyed: %s', async ([id, lost], t) => {
    const { app, connect } = await start(t, { platform: 'ws' }, { gracePeriod: '8s' })
    ;(await connect()).send('tell', id)
    await app.began(id)
    await app.signal()
    await app.line('aborting')
    if (id === 'held-1') app.send(id)
    await app.exited
    t.expect(
      app
        .report()
        .lost.map(({ work }) => work)
        .filter((work) => work.includes('tell')),
    ).toEqual(lost)
  })

  test('waits for a handler behind an interceptor, whose client has left', async (t) => {
    const { app, connect } = await start(t, { transport: 'websocket' }, { intercepted: true, gracePeriod: '4s' })
    const client = await connect()
    client.send('tell', 'held-1')
    await app.began('held-1')
    client.leave()
    await app.line('ended slow-disconnect')
    await app.signal()
    await app.expectCut('gateway Chat.tell (client left)')
  })

  test.for([false, true])(
    'does not wait for a handler that can never end, once its client has left (intercepted: %s)',
    async (intercepted, t) => {
      const { app, connect } = await start(t, { transport: 'websocket' }, { intercepted })
      const client = await connect()
      client.send('tell', 'stuck-1')
      await app.began('stuck-1')
      client.leave()
      await app.line('ended slow-disconnect')
      await app.signal()
      await app.expectCleanStop('began stuck-1', ...whole('slow-disconnect'))
    },
  )

  test('names a stream that never ends', async (t) => {
    const { app, connect } = await start(t, { transport: 'websocket' }, { gracePeriod: '4s', addLate: true })
    const client = await connect()
    client.send('watch')
    await app.began('watch')
    await app.signal()
    t.expect((await app.exited).code).toBe(1)
    t.expect(app.report().cut).toMatchObject([{ work: 'gateway message watch' }])
  })
})
