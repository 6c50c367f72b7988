import { formatDuration } from '../lifecycle/duration.js'
import { within } from '../lifecycle/wait.js'
import { howItEnded } from './outcomes.js'
import type { Plan } from './plan.js'
import { Container } from './replicas/container.js'

interface ShellRun {
  /** What went wrong, as in "exited with code 1". Undefined if it exited 0. */
  problem: string | undefined
  output: string
}

interface ShellOptions {
  timeout: number
  signal: AbortSignal
  onLine?: (line: string) => void
  leavesDaemons?: boolean
}

/** Runs one of the user's own shell commands. Whatever it starts ends with it, unless it `leavesDaemons`. */
export async function runShell(
  command: string,
  plan: Plan,
  { timeout, signal, ...options }: ShellOptions,
): Promise<ShellRun> {
  signal.throwIfAborted()
  const env = { ...process.env, ...plan.env }
  const shell = new Container({ program: '/bin/sh', args: ['-c', command], cwd: plan.cwd, env, ...options })
  const kill = () => shell.kill()
  signal.addEventListener('abort', kill)
  try {
    const inTime = await within(timeout, shell.exited)
    kill()
    await shell.closed
    const exit = await shell.exited
    const problem = inTime ? howItEnded(exit) : `did not end within ${formatDuration(timeout)}`
    return { problem: exit === 0 ? undefined : problem, output: shell.output }
  } finally {
    signal.removeEventListener('abort', kill)
  }
}
