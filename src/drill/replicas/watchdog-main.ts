// This file is the watchdog's process. Its stdin closes when the drill ends, even by SIGKILL. The watchdog then runs
// the clean-ups that the drill has not cancelled.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { createInterface } from 'node:readline'
import { ProcessTree } from './process-tree.js'
import type { CleanUp, WatchdogMessage } from './watchdog.js'

const COMMAND_TIMEOUT_MS = 120_000

// A CI runner that cancels a job may signal every process of it, and kill the drill a moment later.
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => {})

const pending = new Map<number, CleanUp>()
for await (const line of createInterface({ input: process.stdin })) {
  const message = parseMessage(line)
  if (message?.cleanUp) pending.set(message.id, message.cleanUp)
  else if (message) pending.delete(message.id)
}

const cleanUps = [...pending.values()]
await Promise.allSettled(
  cleanUps.map((each) => each.kind === 'tree' && new ProcessTree(each.leader, each.descendants).stop(each.policy)),
)
await Promise.allSettled(cleanUps.map((each) => each.kind === 'command' && run(each.command)))

/** SIGKILL can cut the last line short. */
function parseMessage(line: string): WatchdogMessage | undefined {
  try {
    return JSON.parse(line)
  } catch {
    return undefined
  }
}

async function run([program = '', ...args]: readonly string[]): Promise<void> {
  // The timer of spawn's own timeout would hold this process even if the program were missing.
  const signal = AbortSignal.timeout(COMMAND_TIMEOUT_MS)
  await once(spawn(program, args, { stdio: 'ignore', signal, killSignal: 'SIGKILL' }), 'exit')
}
