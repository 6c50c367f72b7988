import type { ProcessFacts } from '../timeline.js'
import type { ReplicaTraffic } from './request-counts.js'
import { isInit, isWrapper, serviceProcesses } from './runtime.js'

/** These programs pass the signal on, and send SIGKILL two seconds later whatever the service does. */
const KILLS_ON_A_TIMER = /^(su|runuser)$/
const EXIT_CODE_OF_SIGKILL = 137

/** A wrapper that passed the signal on, and then ended the service before the grace period did. */
export interface EarlyKill {
  readonly wrapper: ProcessFacts
  /** False if the service may as well have exited by itself, which looks the same from outside. */
  readonly certain: boolean
}

/**
 * Finds a wrapper that killed the service early. `gotSignal` says that the service reacted to the signal before
 * `lastMoment`, which is shortly before its end. No test here depends on which of two processes dies first.
 */
export function earlyKillOf(
  { replica, failed, firstRefusal }: ReplicaTraffic,
  gotSignal: boolean,
  lastMoment: number,
): EarlyKill | undefined {
  const service = serviceProcesses(replica).filter(({ program }) => !KILLS_ON_A_TIMER.test(program))
  const wrappers = replica.processes.filter((process) => !service.includes(process) && !isInit(process))
  const [wrapper] = wrappers
  if (!wrapper || service.length === 0 || service.some(({ top }) => top) || replica.at.killed !== undefined)
    return undefined
  // Parents are listed first, so a wrapper that follows the service is only a helper that the service started.
  if (replica.processes.indexOf(wrapper) > replica.processes.indexOf(service[0] as ProcessFacts)) return undefined

  const timer = wrappers.find(({ program }) => KILLS_ON_A_TIMER.test(program))
  const leftBehind = service.every(({ survived }) => survived)
  if (timer && (gotSignal || !leftBehind)) return { wrapper: timer, certain: true }
  if (replica.exit === EXIT_CODE_OF_SIGKILL || (gotSignal && leftBehind)) return { wrapper, certain: true }
  const endedAbruptly = gotSignal && failed > 0 && firstRefusal > lastMoment
  return endedAbruptly && isWrapper(wrapper) ? { wrapper, certain: false } : undefined
}
