import { ID, type Plan } from '../plan.js'
import { runShell } from '../shell.js'
import type { Sender } from './load.js'
import type { Outcome } from './router.js'

/** The limit is low because each run of the feed command is a process. */
const MOST_OPEN = 32

/** Gives workers their work by running `--feed`. Ids hold only hex digits and dashes, so they are safe in a shell. */
export function feedSender(command: string, plan: Plan, signal: AbortSignal): Sender {
  async function send(id: string): Promise<Outcome> {
    const { problem } = await runShell(command.replaceAll(ID, id), plan, { timeout: plan.requestTimeout, signal })
    const result = problem ? ({ ending: 'other', status: 0 } as const) : ({ ending: 'answered', status: 200 } as const)
    return { replica: 0, connection: 'new', reused: false, ...result }
  }
  // A retry could queue the work twice, and the workers would get the blame.
  return { lines: [{ hasId: true, send }], mostOpen: MOST_OPEN, retries: false }
}
