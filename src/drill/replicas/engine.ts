import { formatDuration } from '../../common/duration.js'
import { within } from '../../common/wait.js'
import type { Environment } from '../../lifecycle/platforms.js'
import { CannotRun } from '../errors.js'
import { howItEnded } from '../outcomes.js'
import type { ContainerEngine } from '../target.js'
import type { StopPolicy } from './process-tree.js'
import { Subprocess } from './subprocess.js'

const MAX_CALL_MS = 120_000
/**
 * If the drill dies, a call to the engine gets time to finish, or a container might appear after its removal. SIGCONT
 * is used because it ends no process.
 */
const LET_IT_FINISH: StopPolicy = { signal: 'SIGCONT', grace: 30_000, reach: 'all' }
const END_AT_ONCE: StopPolicy = { signal: 'SIGKILL', grace: 0, reach: 'all' }

interface CallOptions {
  env?: Environment
  /** The call has no timeout, because it lasts as long as its container runs. */
  unbounded?: boolean
}

/** Runs the engine's command line. Unless the command exits 0, rejects with a `CannotRun` that holds its output. */
export async function callEngine(
  engine: ContainerEngine,
  args: readonly string[],
  { env, unbounded }: CallOptions = {},
) {
  const lines: string[] = []
  const call = new Subprocess({
    program: engine,
    args,
    cwd: process.cwd(),
    env: { ...process.env, ...env },
    policy: unbounded ? END_AT_ONCE : LET_IT_FINISH,
    onLine: (line) => lines.push(line),
  })
  const inTime = unbounded || (await within(MAX_CALL_MS, call.closed))
  if (!inTime) call.kill()
  await call.closed
  const exit = await call.exited
  if (exit === 0) return { stdout: lines.join('\n'), output: call.output }
  const problem = inTime ? howItEnded(exit) : `did not end within ${formatDuration(MAX_CALL_MS)}`
  throw new CannotRun(`"${engine} ${args[0]}" ${problem}.`, call.output)
}
