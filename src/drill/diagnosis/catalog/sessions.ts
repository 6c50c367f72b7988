import { plural } from '../../../common/text.js'
import { type SessionLine, sessionName } from '../../plan.js'
import type { FindingEntry } from './entry.js'

interface PathLoss extends SessionLine {
  readonly count: number
  readonly midEvent: number
  /** How many sessions were closed with an error code. `codes` lists the codes. */
  readonly errors: number
  readonly codes: readonly number[]
}

export interface SessionLoss {
  readonly paths: readonly PathLoss[]
  /** How many of the lost sessions ended before their replica's signal, or before the deploy. */
  readonly undisturbed: number
}

export const SESSION_FINDINGS = {
  'no-goodbye': {
    message: ({ paths, undisturbed }) =>
      paths.map(describeLoss).join(' ') +
      (undisturbed > 0 ? ` ${undisturbed} of them ended with nothing being stopped.` : ''),
    advice: {
      generic:
        'Once the router has let go, send each WebSocket a close frame (1001 or 1012), end each event stream after a whole event, and only then exit.',
      node: 'Once the router has let go, call socket.close(1012) on each WebSocket and response.end() on each event stream, after a whole event, and exit when they have closed. With lameduck, add webSockets(wss) from "lameduck/ws"; httpServer ends event streams.',
      go: 'Server.Shutdown neither closes nor waits for WebSockets. Once the router has let go, write a close frame to each and wait for that, and have stream handlers return after a whole event.',
      java: 'Once the router has let go, close each WebSocket session with CloseStatus.SERVICE_RESTARTED, and call complete() on each SseEmitter, before the web server stops.',
      python:
        'Once the router has let go, await websocket.close(1012) on each WebSocket, and have each stream generator return after a whole event.',
    },
    despitePreload: null,
  },
} satisfies Record<string, FindingEntry<SessionLoss>>

function describeLoss(loss: PathLoss): string {
  const { kind, count, midEvent, errors, codes } = loss
  const sessions = `${plural(count, 'session')} on the ${sessionName(loss)}`
  const error = `the error code ${codes.join(', ')} during the stop`
  const advice =
    'Serve sessions as usual until their goodbye. If the code is for a missing login, give credentials with --header.'
  if (errors === count) return `${sessions} ended with ${error}. ${advice}`
  if (errors > 0) return `${sessions} ended with no close frame, or with ${error} (${errors}). ${advice}`
  if (kind === 'websocket') return `${sessions} ended with no close frame.`
  if (midEvent === count) return `${sessions} ended in the middle of an event.`
  const cut = `${sessions} ${count === 1 ? 'was' : 'were'} cut instead of ended`
  return midEvent === 0 ? `${cut}.` : `${cut}, or ended in the middle of an event (${midEvent}).`
}
