import { ID, type Plan } from '../plan.js'
import { runShell } from '../shell.js'
import type { Sender } from './load.js'
import type { Outcome } from './router.js'

/** Each is a process. */
const MOST_OPEN = 32

/** Supplies workers by running the user's command. Ids hold only hex digits and dashes, so a shell takes them as text. */
export function feedSender(command: string, plan: Plan, signal: AbortSignal): Sender {
  async function send(id: string): Promise<Outcome> {
    const { problem } = await runShell(command.replaceAll(ID, id), plan, { timeout: plan.requestTimeout, signal })
    const result = problem ? ({ ending: 'other', status: 0 } as const) : ({ ending: 'answered', status: 200 } as const)
    return { replica: 0, connection: 'new', reused: false, ...result }
  }
  // A second run could queue the work twice, and the workers would get the blame.
  return { lines: [{ hasId: true, send }], mostOpen: MOST_OPEN, retries: false }
}
