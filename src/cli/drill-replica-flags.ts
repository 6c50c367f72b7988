import { MAX_PORT_OFFSET } from '../drill/replicas/ports.js'
import type { ProbePort } from '../drill/replicas/probe-port.js'
import { signalName } from '../programs/signal-name.js'
import { usageError } from './usage.js'

export function stopSignalOf(value: string): NodeJS.Signals {
  const signal = signalName(value)
  if (!signal) throw usageError(`--signal is "${value}". Give the name or number of a signal, as in: SIGQUIT`)
  if (signal === 'SIGKILL' || signal === 'SIGSTOP') {
    throw usageError(`No service can handle ${signal}. Give another --signal, or rehearse crashes with --kill.`)
  }
  return signal
}

export function probePortFrom(value: string, inContainer: boolean): ProbePort {
  if (/^[a-z_]\w*$/i.test(value) && value !== 'PORT') return { kind: 'variable', name: value }
  const number = Number(value)
  if (/^\+[1-9]$/.test(value) && number <= MAX_PORT_OFFSET) return { kind: 'offset', offset: number }
  if (inContainer && /^\d+$/.test(value) && number >= 1 && number <= 65_535) return { kind: 'fixed', port: number }
  const fixed = inContainer ? 'a port, ' : ''
  const why = inContainer ? '' : ' Replicas run side by side, so only with --image can they have a fixed port.'
  throw usageError(
    `--probe-port is "${value}". Give ${fixed}the variable that the service reads it from, as in LAMEDUCK_PROBE_PORT, ` +
      `or its distance from PORT, from +1 to +${MAX_PORT_OFFSET}.${why}`,
  )
}
