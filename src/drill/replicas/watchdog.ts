import { spawn } from 'node:child_process'
import type { Writable } from 'node:stream'
import { fileURLToPath } from 'node:url'
import type { Descendants, StopPolicy } from './process-tree.js'

/** A task that the watchdog runs if the drill's process ends first. Commands run once every process tree is gone. */
export type CleanUp =
  | { kind: 'tree'; leader: number; descendants: Descendants; policy: StopPolicy }
  | { kind: 'command'; command: readonly string[] }

/** One line of the watchdog's stdin. It sets the clean-up for `id` or, if `cleanUp` is missing, cancels it. */
export interface WatchdogMessage {
  id: number
  cleanUp?: CleanUp | undefined
}

export interface Registration {
  replace(cleanUp: CleanUp): void
  cancel(): void
}

let watchdogStdin: Writable | undefined
let lastId = 0

/** Hands a clean-up to the watchdog. A command runs with no shell, and must cope with its work being done already. */
export function registerCleanUp(cleanUp: CleanUp): Registration {
  const id = ++lastId
  let cancelled = false
  send({ id, cleanUp })
  return {
    replace(next) {
      if (!cancelled) send({ id, cleanUp: next })
    },
    cancel() {
      if (!cancelled) send({ id })
      cancelled = true
    },
  }
}

/** The watchdog takes a while to start, so call this before starting a process that it must clean up after. */
export function ensureWatchdog(): Writable {
  watchdogStdin ??= startWatchdog()
  return watchdogStdin
}

function send(message: WatchdogMessage): void {
  ensureWatchdog().write(`${JSON.stringify(message)}\n`)
}

/** The watchdog has a session of its own, so that a SIGKILL for the drill's whole process group misses it. */
function startWatchdog(): Writable {
  const main = fileURLToPath(new URL('./watchdog-main.js', import.meta.url))
  // NODE_OPTIONS may hold a preload or a debugger's port that is meant for the service.
  const env = { ...process.env, NODE_OPTIONS: '' }
  const watchdog = spawn(process.execPath, [main], { env, detached: true, stdio: ['pipe', 'ignore', 'ignore'] })
  // The drill cleans up by itself whenever it can, so it goes on without a watchdog that has failed.
  for (const emitter of [watchdog, watchdog.stdin]) emitter.on('error', () => {})
  watchdog.unref()
  return watchdog.stdin
}
