import { once } from 'node:events'
import http2 from 'node:http2'
import net from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import { describe, expect, test } from 'vitest'
import { connect } from './support/clients.js'
import { HOLD_FINISH, HTTP2, LATE_LIMIT, NO_BOUND_REACHED, start, WHILE_NOTHING_HAPPENS } from './support/harness.js'

const LARGEST_ID = 2 ** 31 - 1
const GOAWAY = 7
const PREFACE_AND_SETTINGS = Buffer.from('PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0', 'latin1')

/** A HEADERS frame for a whole GET. Node's own client would hide the second GOAWAY, and cannot cross the first. */
function rawGet(streamId, path) {
  const block = Buffer.from(`\x82\x86\x01\x01x\x04${String.fromCharCode(path.length)}${path}`, 'latin1')
  return Buffer.concat([Buffer.from([0, 0, block.length, 1, 5, 0, 0, 0, streamId]), block])
}

function lastStreamIds(text) {
  const ids = []
  for (let rest = Buffer.from(text, 'latin1'); rest.length > 0; rest = rest.subarray(9 + rest.readUIntBE(0, 3))) {
    if (rest[3] === GOAWAY) ids.push(rest.readUInt32BE(9))
  }
  return ids
}

/** A network that delivers the server's bytes slowly, and the client's at once. Resolves to its port. */
async function slowLink(t, port) {
  const link = net.createServer({ allowHalfOpen: true }, async (client) => {
    const server = net.connect({ port, host: '127.0.0.1', allowHalfOpen: true })
    client.on('error', () => {}).pipe(server)
    try {
      for await (const chunk of server.iterator({ destroyOnReturn: false })) {
        client.write(chunk)
        await sleep(10)
      }
      client.end()
    } catch {
      client.destroy()
    }
    server.on('error', () => {})
  })
  t.onTestFinished(() => link.close())
  await once(link.listen(0, '127.0.0.1'), 'listening')
  return link.address().port
}

describe.concurrent.each(HTTP2)('sessions on $name', (protocol) => {
  test('GOAWAY comes at the signal, the open stream completes, and the exit follows', async (t) => {
    const service = await start(t, { protocol })
    const client = service.connect()
    const response = client.fetch('/held')
    await service.got('/held')
    const goaway = once(client.session, 'goaway')
    await service.signal()

    expect((await goaway).slice(0, 2)).toEqual([http2.constants.NGHTTP2_NO_ERROR, LARGEST_ID])
    await service.phase('finish')
    service.cue('answer')
    expect((await response).body).toBe('db open')
    expect((await service.exitsWith(0)).phases.finish).toBeLessThan(NO_BOUND_REACHED)
  })

  test('a stream that crosses the first GOAWAY is either served or disowned by the second', async (t) => {
    const service = await start(t, { protocol })
    const { socket, received, ended } = await service.connectRaw()
    socket.write(Buffer.concat([PREFACE_AND_SETTINGS, rawGet(1, '/held')]))
    await service.got('/held')
    await service.signal()
    await received(/\x7f\xff\xff\xff/)
    socket.write(rawGet(3, '/crossed'))
    await sleep(WHILE_NOTHING_HAPPENS)
    service.cue('answer')

    const text = await ended
    await service.exitsWith(0)
    const ids = lastStreamIds(text)
    expect(text).toContain('db open')
    expect([ids[0], ids.at(-1)]).toEqual([LARGEST_ID, service.lines.includes('app got /crossed') ? 3 : 1])
  })

  test('a session that connected just before the signal gets its first stream served', async (t) => {
    const service = await start(t, { protocol, budget: LATE_LIMIT, setUp: HOLD_FINISH })
    const client = service.connect()
    await once(client.session, 'remoteSettings')
    await service.signal()

    expect((await client.fetch('/first')).body).toBe('app /first')
  })

  test('a session that opens during the stop learns its last served stream before the exit', async (t) => {
    const service = await start(t, { protocol, budget: LATE_LIMIT, setUp: HOLD_FINISH })
    await service.signal()
    await service.phase('finish')
    const { socket, received, ended } = await service.connectRaw()
    socket.write(Buffer.concat([PREFACE_AND_SETTINGS, rawGet(1, '/straggler')]))
    await received(/app \/straggler/)
    service.cue('release')

    expect(lastStreamIds(await ended).at(-1)).toBe(1)
    await service.exitsWith(0)
  })

  test('a response that is still in the socket buffers when its stream closes arrives whole', async (t) => {
    const service = await start(t, { protocol })
    const client = connect(t, protocol, await slowLink(t, service.port))
    await once(client.session, 'connect')
    client.session.settings({ initialWindowSize: 2 ** 22 })
    client.session.setLocalWindowSize(2 ** 22)
    const download = client.send('/large?bytes=5000000')
    await download.head
    const response = download.read()
    await service.signal()

    expect((await response).body.length).toBe(5_000_000)
    expect((await service.exitsWith(0)).phases.finish).toBeLessThan(NO_BOUND_REACHED)
  })
})
