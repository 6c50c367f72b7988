import { setTimeout as sleep } from 'node:timers/promises'
import { Client } from 'undici'
import { type Answer, exchange } from './exchange.js'
import { LOOPBACK, originOf } from './ports.js'

export const READY_PATH = '/health/ready'
const PROBE_INTERVAL = 50
const PROBE_TIMEOUT = 1000

export type Readiness = { ready: true; path: string | null } | { ready: false; problem: string }

/** Probes until the service is ready or `timeout` has passed, and gives the last result. */
export async function awaitReadiness(port: number, timeout: number, signal: AbortSignal): Promise<Readiness> {
  const deadline = performance.now() + timeout
  for (;;) {
    const client = new Client(originOf(port), { pipelining: 0 })
    const readiness = interpret(await exchange(client, READY_PATH, PROBE_TIMEOUT), port)
    await client.destroy()
    signal.throwIfAborted()
    if (readiness.ready || performance.now() >= deadline) return readiness
    await sleep(PROBE_INTERVAL)
  }
}

function interpret({ ending, status }: Answer, port: number): Readiness {
  if (status >= 500 && status !== 501) {
    return { ready: false, problem: `${READY_PATH} still answers ${status}. See what its start-up is waiting for.` }
  }
  // Any other refusal of the path means that the service has no such probe, and its open port has to do.
  if (status > 0) return { ready: true, path: status < 300 ? READY_PATH : null }
  const problem =
    ending === 'refused'
      ? `nothing listens on ${LOOPBACK}:${port}. Make it listen on the port in PORT, or put {port} in its arguments.`
      : `port ${port} is open but gives no HTTP response. Make it serve HTTP/1.1 there, without TLS.`
  return { ready: false, problem }
}
