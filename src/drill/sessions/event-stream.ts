import { request as httpRequest, type IncomingMessage } from 'node:http'
import { connect, constants } from 'node:http2'
import { request as httpsRequest } from 'node:https'
import type { Readable } from 'node:stream'
import { endingOf } from '../load/upstream.js'
import { type Connect, type ConnectionEvents, declined, type SessionRequest } from './connection.js'
import { EventScanner } from './event-scanner.js'

export const connectHttp1Stream: Connect = (session, events) => {
  const reader = readerFor(events)
  const send = session.origin.startsWith('https:') ? httpsRequest : httpRequest
  // With `Connection: close`, a server may not use chunks, and then the stream's end cannot be told from a cut.
  const headers = { ...headersOf(session), connection: 'keep-alive' }
  let answer: IncomingMessage | undefined
  const request = send(session.origin, { path: session.path, headers, agent: false }, (response) => {
    answer = response
    reader.begin(response.statusCode ?? 0, response.headers['content-type'], response)
    response.on('close', () => reader.end(response.complete))
  })
  request.on('error', (error) => {
    events.failed(endingOf(error, 0), 0)
    // A reset can follow a whole response, whose end is then on its way.
    if (!answer?.complete) reader.end(false)
  })
  request.end()
  const destroy = () => void request.destroy()
  return { leave: destroy, destroy, resumeHeaders: reader.resumeHeaders }
}

export const connectHttp2Stream: Connect = (session, events) => {
  const reader = readerFor(events)
  const { host, ...headers } = headersOf(session)
  // The session's error can be ignored, since its stream reports the same error.
  const client = connect(session.origin).on('error', () => {})
  const stream = client.request({ ...headers, ':path': session.path, ...(host && { ':authority': host }) })
  let failure: NodeJS.ErrnoException | undefined
  stream.on('response', (fields) => reader.begin(Number(fields[':status']), fields['content-type'], stream))
  stream.on('error', (error) => {
    failure = error
  })
  stream.on('close', () => {
    if (stream.rstCode === constants.NGHTTP2_REFUSED_STREAM) events.refusedUnprocessed()
    else events.failed(failure ? endingOf(failure, 0) : 'reset', 0)
    reader.end(!failure && !stream.rstCode)
    client.close()
  })
  return {
    leave: () => stream.close(constants.NGHTTP2_CANCEL),
    destroy: () => client.destroy(),
    resumeHeaders: reader.resumeHeaders,
  }
}

/** The events must be readable, so no compression is accepted. */
function headersOf({ headers }: SessionRequest): Record<string, string> {
  return { accept: 'text/event-stream', 'cache-control': 'no-cache', ...headers, 'accept-encoding': 'identity' }
}

function readerFor(events: ConnectionEvents) {
  const scanner = new EventScanner()
  return {
    /** Like an EventSource, the reader accepts only a 200 with the type text/event-stream. */
    begin(status: number, contentType: string | undefined, body: Readable): void {
      body.setEncoding('latin1').on('data', (chunk: string) => scanner.read(chunk))
      if (status === 200 && /^text\/event-stream/i.test(contentType ?? '')) events.opened(status)
      else declined(events, status, status === 200 ? 'type' : 'status')
    },
    end(isWhole: boolean): void {
      if (isWhole) events.ended({ ending: scanner.isMidEvent ? 'mid-event' : 'goodbye' })
      else events.ended({ ending: 'cut' })
    },
    resumeHeaders: (): Record<string, string> =>
      scanner.lastEventId === undefined ? {} : { 'last-event-id': scanner.lastEventId },
  }
}
