import type { Dispatcher } from 'undici'
import type { Ending } from './timeline.js'

export interface Answer {
  ending: Ending
  status: number
}

const ENDING_OF_CODE: Readonly<Record<string, Ending>> = {
  ECONNREFUSED: 'refused',
  ECONNRESET: 'reset',
  EPIPE: 'reset',
  UND_ERR_SOCKET: 'reset',
  ETIMEDOUT: 'timeout',
  UND_ERR_CONNECT_TIMEOUT: 'timeout',
}

/** Sends one GET, once, and reads the response to its end. Never rejects. */
export function exchange(dispatcher: Dispatcher, path: string, timeout: number): Promise<Answer> {
  return new Promise((resolve) => {
    let status = 0
    let controller: Dispatcher.DispatchController | undefined
    let timedOut = false
    const end = (ending: Ending) => {
      clearTimeout(timer)
      resolve({ ending, status })
    }
    const abandon = () => controller?.abort(new Error('timed out'))
    // undici's own timeouts measure silence, so a response that trickles would never meet them.
    const timer = setTimeout(() => {
      timedOut = true
      end('timeout')
      abandon()
    }, timeout)

    dispatcher.dispatch(
      { method: 'GET', path },
      {
        onRequestStart(started) {
          controller = started
          if (timedOut) abandon()
        },
        onResponseStart(_controller, statusCode) {
          if (statusCode >= 200) status = statusCode
        },
        onResponseEnd: () => end('answered'),
        onResponseError(_controller, error: NodeJS.ErrnoException) {
          end(status > 0 ? 'truncated' : (ENDING_OF_CODE[error.code ?? ''] ?? 'other'))
        },
      },
    )
  })
}
