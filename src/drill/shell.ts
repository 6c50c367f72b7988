import { once } from 'node:events'
import { formatDuration } from '../common/duration.js'
import { within } from '../common/wait.js'
import { howItEnded } from './outcomes.js'
import type { DrillPlan } from './plan.js'
import type { StopPolicy } from './replicas/process-tree.js'
import { Subprocess } from './replicas/subprocess.js'
import { imageOf } from './target.js'

/** A feed or effects command has little to clean up, and a command that hangs holds up the verdict. */
const MAX_SHORT_GRACE_MS = 5000

interface ShellRun {
  /** What went wrong, as in "exited with code 1". Undefined if the command exited 0. */
  problem: string | undefined
  output: string
}

interface ShellOptions {
  timeout: number
  signal: AbortSignal
  /** Cuts the grace period short. */
  skipGrace?: AbortSignal | undefined
  onLine?: (line: string) => void
  /** The command changes a real system, so it gets the whole grace period, and its background jobs live on. */
  deploys?: boolean
}

/**
 * Runs one of the user's own shell commands. At the timeout, or when `signal` aborts, the command gets a signal and a
 * grace period before SIGKILL. Unless `deploys` is set, every process that the command starts ends with it.
 */
export async function runShell(
  command: string,
  plan: DrillPlan,
  { timeout, signal, skipGrace, onLine, deploys }: ShellOptions,
): Promise<ShellRun> {
  signal.throwIfAborted()
  const grace = deploys ? plan.grace : Math.min(plan.grace, MAX_SHORT_GRACE_MS)
  // This policy is the watchdog's. Nobody waits for the watchdog, so a rollback may take as long as the deploy could.
  const policy: StopPolicy = deploys
    ? { signal: 'SIGTERM', grace: timeout, reach: 'foreground' }
    : { signal: 'SIGTERM', grace, reach: 'all' }
  // A container's variables, such as its PATH or its database's address, would mislead a command on this machine.
  const env = { ...process.env, ...(!imageOf(plan.target) && plan.env) }
  const shell = new Subprocess({ program: '/bin/sh', args: ['-c', command], cwd: plan.cwd, env, onLine, policy })
  const done = new AbortController()
  const aborted = once(signal, 'abort', { signal: done.signal })
  const inTime = await within(timeout, Promise.race([shell.exited, aborted])).finally(() => done.abort())
  if (!inTime || signal.aborted) {
    void shell.stop({ skipGrace }, { grace, signal: signal.reason === 'SIGINT' ? 'SIGINT' : 'SIGTERM' })
  }
  await shell.closed
  const exit = await shell.exited
  if (!inTime) return { problem: `did not end within ${formatDuration(timeout)}`, output: shell.output }
  return { problem: exit === 0 ? undefined : howItEnded(exit), output: shell.output }
}
